"""Go's regular expressions (RE2), as model YAML and Go templates write them. No I/O."""
