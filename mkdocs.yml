site_name: chainrisk_bayes
site_description: Bayesian reliability of multi-step and multi-agent pipelines
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: alphabetical
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Describe: [concepts.md, model-file.md, judges.md, agents.md]
  - Measure: [ledgers.md, traces.md, fitting.md, updating.md, task-variation.md, verdicts.md, checking.md, libraries.md]
  - Analyse: [questions.md, fault-trees.md, simulation.md, review.md, decisions.md, regressions.md, report.md]
  - Calls: [api.md, api-pipeline.md, api-result.md, api-trees.md, api-ledgers.md]
  - Reference: [command-line.md, files.md, notices.md, limits.md, architecture.md, figures.md]
