site_name: svmfast
theme: readthedocs
nav:
  - index.md
  - guide.md
  - tables.md
  - search.md
  - validation.md
  - migration.md
  - patching.md
  - pipelines.md
  - linear.md
  - plots.md
  - files.md
  - command-line.md
  - export.md
  - scaling.md
  - gpu.md
  - limits.md
  - benchmarks.md
  - api.md
  - mathematics.md
  - architecture.md
  - contributing.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            heading_level: 3
            inherited_members: true
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
