"""An install, one module for each step: resolve, plan, fetch, unpack, stage and publish.

`installer` runs the steps for `podium models install`, and `model_files` for a model's own YAML.
"""
