"""An install, one module for each step: resolve, plan, fetch, unpack, stage and publish."""
