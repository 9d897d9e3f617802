//! Fleet Pi's `agent-workspace/` contract.
