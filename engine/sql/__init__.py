"""The extended dialect: planner, operators, multi-item writes, DDL and EXPLAIN."""
