- id: devlint
  name: devlint
  description: Find PyTorch device mismatches without running the code
  entry: devlint check --force-exclude --changed
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
