site_name: ulterior
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
validation: {anchors: warn, omitted_files: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - choosing.md
  - Worked studies: [worked/careers.md, worked/athens.md, worked/deer.md, worked/driving.md]
  - Your data: [data.md, studies.md, panels.md, tracks.md, continuous.md, networks.md, simulators.md]
  - Models: [models.md, rewards.md, people.md, evidence.md, traffic.md, margins.md]
  - decisions.md
  - Reference: [reference.md, api.md, model-file.md, benchmarks.md, architecture.md]
