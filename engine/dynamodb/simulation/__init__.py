"""`db.fail_next()`, `db.simulate()` and the tracing behind `db.record()`.

Start with `interceptor.py`, through which every operation passes while one of them is in use.
"""
