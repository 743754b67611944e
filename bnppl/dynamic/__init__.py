"""Dynamic networks: lagged edges, feedback loops, forecasts, Granger tests and hidden states."""

lazy from bnppl.dynamic.forecasts import forecast
lazy from bnppl.dynamic.granger_tests import granger
lazy from bnppl.dynamic.hmm import HiddenMarkov, hidden_markov
lazy from bnppl.dynamic.model import Model
lazy from bnppl.dynamic.summary_graph import feedback_loops, roll_up, rolled_probabilities

__all__ = [
    "HiddenMarkov",
    "Model",
    "feedback_loops",
    "forecast",
    "granger",
    "hidden_markov",
    "roll_up",
    "rolled_probabilities",
]
