"""Scoring batches of parent sets on the workers of an executor."""

import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import lru_cache, partial

from bnppl.nodes.design_matrix import build_design
from bnppl.nodes.model_data import ModelData
from bnppl.scores.local import Batch, LocalScores
from bnppl.scores.network_score import NetworkScore
from bnppl.utils.parallel import check_executor
from bnppl.utils.typing import Floats, Scorer


def distribute_scores(
    scores: LocalScores, score: NetworkScore, model_data: ModelData, executor: Executor | None
) -> LocalScores:
    """Return `scores` whose batches run on `executor`, if there is one."""
    check_executor(executor)
    if executor is None:
        return scores
    task = partial(_score_batch, pickle.dumps((score, model_data)))

    def map_batches(batches: Sequence[Batch]) -> Iterator[Floats]:
        return executor.map(task, batches)

    return replace(scores, map_remotely=map_batches)


def _score_batch(payload: bytes, batch: Batch) -> Floats:
    return _load_scorer(payload)(*batch)


@lru_cache(maxsize=1)  # a worker keeps its scorer, which memoises shared regressions
def _load_scorer(payload: bytes) -> Scorer:
    score, model_data = pickle.loads(payload)
    scorer: Scorer = score.build_scorer(build_design(model_data))
    return scorer
