"""Learning an equivalence class of DAGs: from tests of independence, or by greedy search."""
