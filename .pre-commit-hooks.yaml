- id: cudamend
  name: cudamend check --project
  description: Checks that the project's pins work on the GPUs given in `args`, such as [--gpu, "T4, A100, RTX 5090"]
  entry: cudamend check --project .
  language: python
  pass_filenames: false
  files: >-
    (?xi)(^|/)([^/]*(req|constraints)[^/]*\.(txt|in)|requirements/.*|(pyproject|pixi|uv|pylock[^/]*)\.toml|
    (uv|poetry|pixi)\.lock|setup\.(py|cfg)|[^/]*\.ya?ml|\.(python|cuda)-version|[^/]*(Docker|Container)file[^/]*)$
