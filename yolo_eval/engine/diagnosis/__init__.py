"""Why a score may not mean what it seems to: checks on every run, and experiments on a model that fails one."""
