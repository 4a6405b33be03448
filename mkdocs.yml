# Zensical builds the manual, and reads MkDocs' format.
site_name: mil_socp
site_description: Large-margin learning by conic optimisation

theme:
  font: false
  features: [navigation.sections, content.code.copy]

nav:
  - Quick start: index.md
  - Choosing a model: choosing-a-model.md
  - Bags:
      - eMIL: emil.md
      - Choosing a pooling: pooling.md
      - A model from parts: parts.md
      - Kernels and time series: kernels-and-series.md
      - Regression: regression.md
      - Tuning and probabilities: tuning.md
      - Composite eMIL: composite.md
      - Baselines: baselines.md
      - Large data: large-data.md
  - Kernel learning: kernel-learning.md
  - Multi-view data: multi-view.md
  - Studies:
      - A whole study: study.md
      - A cytometry cohort: cytometry.md
      - Survival and pathways: survival.md
  - Solving and inspecting:
      - Choosing a solver: solvers.md
      - Inspecting a problem: inspecting.md
      - Plots: plots.md
  - Files:
      - Data: data.md
      - Model files: model-files.md
      - The command line: command-line.md
  - Help:
      - Troubleshooting: troubleshooting.md
      - Moving from misvm and MKLpy: moving.md
  - Mathematics:
      - eMIL: maths/emil.md
      - Kernel learning: maths/kernel-learning.md
  - Benchmarks:
      - Method: benchmarks/index.md
      - Real cohorts: benchmarks/cohorts.md
      - eMIL's speed: benchmarks/emil.md
      - Pooling: benchmarks/pooling.md
      - Large bags: benchmarks/slides.md
      - Accuracy: benchmarks/accuracy.md
      - The paper's comparison: benchmarks/paper.md
      - Kernel learning: benchmarks/kernel-learning.md
      - Regression, survival and views: benchmarks/regression.md
      - P300: benchmarks/p300.md
      - Composite eMIL: benchmarks/composite.md
      - Studies: benchmarks/studies.md
      - Large data: benchmarks/large-data.md
      - Reading: benchmarks/reading.md
  - Reference:
      - API: api.md
      - Architecture: architecture.md

markdown_extensions:
  - attr_list
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true

extra_javascript:
  - javascripts/mathjax.js
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-mml-chtml.min.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            heading_level: 3
            inherited_members: true
            members_order: source
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false
