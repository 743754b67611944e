from threading import get_ident

from bnppl.utils.parallel import map_parallel


def test_map_parallel_preserves_order():
    assert list(map_parallel(str, range(50))) == [str(index) for index in range(50)]


def test_map_parallel_runs_nested_calls_in_the_calling_thread():
    def is_in_same_thread(_):
        return set(map_parallel(lambda _: get_ident(), range(4))) == {get_ident()}

    assert all(map_parallel(is_in_same_thread, [0, 1]))
