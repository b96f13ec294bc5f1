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
  - Describe: [pipelines.md, concepts.md, judges.md, agents.md]
  - Measure: [ledgers.md, traces.md, fitting.md, verdicts.md, task-variation.md, checking.md, updating.md, libraries.md]
  - Analyse:
      [questions.md, fault-trees.md, decisions.md, sensitivity.md, regressions.md, simulation.md, review.md, report.md]
  - Calls: [api.md, api-pipeline.md, api-result.md, api-trees.md, api-ledgers.md]
  - Reference:
      - command-line.md
      - notices.md
      - model-file.md
      - ledger-format.md
      - trace-formats.md
      - open-psa.md
      - files.md
      - limits.md
      - figures.md
      - architecture.md
