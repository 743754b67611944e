import pytest
from xarray.backends import NetCDF4DataStore

import bnppl as bn


def test_load_restores_variables_in_order_and_passes_no_path_to_netcdf4(tmp_path, monkeypatch):
    open_store, sources = NetCDF4DataStore.open, []

    def record_source(filename, *arguments, **options):
        sources.append(filename)
        return open_store(filename, *arguments, **options)

    monkeypatch.setattr(NetCDF4DataStore, "open", record_source)
    (directory := tmp_path / "Müller 研究").mkdir()
    model = bn.Model(bn.example(), exclude="farm")
    fit = bn.fit(model, bn.example_dag(), "laplace", draws=10, random_seed=1)
    bn.save(fit, directory / "fit.nc")
    restored = bn.load(directory / "fit.nc")
    assert {type(source) for source in sources} == {memoryview}
    for group in ("posterior", "observed_data"):
        assert restored[group].equals(fit[group])
        assert list(restored[group].data_vars) == list(fit[group].data_vars)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", b"\x89HDF\r\n\x1a\n" + bytes(500)])
def test_load_rejects_file_that_is_not_netcdf(tmp_path, content):
    (tmp_path / "result.nc").write_bytes(content)
    with pytest.raises(bn.InputError, match="not a netCDF file"):
        bn.load(tmp_path)
