project:
  type: website
  output-dir: _site
  render:
    - nbs/index.ipynb # first, so that the site opens on it
    - /nbs/**/*.ipynb # the slash keeps out copies in other folders
    - /nbs/guide/*.md

execute:
  enabled: false

ipynb-filters:
  - scripts/site_filter.py

format:
  html:
    theme: default
    fontsize: 15px
    grid:
      body-width: 950px
    tbl-colwidths: false
    toc: true
    toc-expand: 2
    html-math-method: mathml
    code-overflow: scroll
    include-in-header: # on a phone, the theme breaks links in tables, and lets tables and equations widen the page
      text: |
        <style>
        .table a { word-break: normal; }
        math[display="block"] { overflow: auto hidden; padding: 2px 0; }
        @media (max-width: 600px) {
          .table { display: block; overflow-x: auto; font-size: 0.7rem; }
          .table th, .table td { padding: 0.2rem; }
        }
        </style>

website:
  title: nes_nb
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - nbs/index.ipynb
      - nbs/00_tour.ipynb
      - section: Guide
        contents:
          - nbs/guide/methods.md
          - nbs/guide/data.md
          - nbs/guide/backbones.md
          - nbs/guide/shipping.md
          - nbs/guide/runs.md
          - nbs/guide/cluster.md
          - nbs/guide/extending.md
          - nbs/guide/papers.md
          - nbs/guide/departures.md
          - nbs/guide/developing.md
      - section: Notebooks to run
        contents:
          - nbs/01_data.ipynb
          - nbs/02_space.ipynb
          - nbs/03_train.ipynb
          - nbs/04_select.ipynb
          - nbs/05_search.ipynb
          - nbs/06_predict.ipynb
      - section: Results
        contents:
          - nbs/guide/results.md
          - nbs/guide/claims.md
          - nbs/07_compare.ipynb
          - nbs/08_shift.ipynb
          - nbs/09_pools.ipynb
          - nbs/10_diversity.ipynb
          - nbs/11_landscape.ipynb
          - nbs/12_hessian.ipynb
          - nbs/13_tune.ipynb
          - nbs/14_speed.ipynb
          - nbs/15_beyond.ipynb
          - nbs/16_controls.ipynb
          - nbs/17_transfer.ipynb
      - section: Search spaces
        contents:
          - nbs/api/space/ops.ipynb
          - nbs/api/space/own_ops.ipynb
          - nbs/api/space/cell.ipynb
          - nbs/api/space/stack.ipynb
          - nbs/api/space/backbone.ipynb
          - nbs/api/space/layers.ipynb
          - nbs/api/space/timm_models.ipynb
          - nbs/api/space/hub.ipynb
          - nbs/api/space/own_backbone.ipynb
          - nbs/api/space/pretrained.ipynb
          - nbs/api/space/network.ipynb
          - nbs/api/space/heads.ipynb
          - nbs/api/space/darts.ipynb
          - nbs/api/space/nb201.ipynb
          - nbs/api/space/transfer.ipynb
          - nbs/api/space/spaces.ipynb
          - nbs/api/space/limit.ipynb
          - nbs/api/space/draw.ipynb
          - nbs/api/space/supernet.ipynb
          - nbs/api/space/fused.ipynb
      - section: Ensembles
        contents:
          - nbs/api/ensemble/losses.ipynb
          - nbs/api/ensemble/metrics.ipynb
          - nbs/api/ensemble/by_class.ipynb
          - nbs/api/ensemble/pool.ipynb
          - nbs/api/ensemble/selection.ipynb
          - nbs/api/ensemble/calibration.ipynb
          - nbs/api/ensemble/uncertainty.ipynb
          - nbs/api/ensemble/conformal.ipynb
          - nbs/api/ensemble/threshold.ipynb
          - nbs/api/ensemble/model.ipynb
          - nbs/api/ensemble/readout.ipynb
          - nbs/api/ensemble/export.ipynb
      - section: Training
        contents:
          - nbs/api/training/loop.ipynb
          - nbs/api/training/muon.ipynb
          - nbs/api/training/graphs.ipynb
          - nbs/api/training/store.ipynb
          - nbs/api/training/features.ipynb
          - nbs/api/training/workers.ipynb
          - nbs/api/training/callbacks.ipynb
          - nbs/api/training/executors.ipynb
          - nbs/api/training/slurm.ipynb
          - nbs/api/training/maintenance.ipynb
      - section: Methods
        contents:
          - nbs/api/searchers/context.ipynb
          - nbs/api/registry.ipynb
          - nbs/api/searchers/oneshot.ipynb
          - nbs/api/searchers/differentiable.ipynb
          - nbs/api/searchers/pcdarts.ipynb
          - nbs/api/searchers/drnas.ipynb
          - nbs/api/searchers/compiled.ipynb
          - nbs/api/searchers/randomnas.ipynb
          - nbs/api/searchers/perturbation.ipynb
          - nbs/api/searchers/hessian.ipynb
          - nbs/api/searchers/nes.ipynb
          - nbs/api/searchers/asynchronous.ipynb
          - nbs/api/searchers/baselines.ipynb
          - nbs/api/searchers/headpool.ipynb
          - nbs/api/searchers/headwise.ipynb
          - nbs/api/searchers/bayes.ipynb
          - nbs/api/searchers/joint.ipynb
          - nbs/api/searchers/auto.ipynb
          - nbs/api/searchers/methods.ipynb
          - nbs/api/searchers/dry_run.ipynb
          - nbs/api/searchers/cost.ipynb
          - nbs/api/searchers/tuning.ipynb
      - section: Data
        contents:
          - nbs/api/data/splits.ipynb
          - nbs/api/data/holdout.ipynb
          - nbs/api/data/load.ipynb
          - nbs/api/data/images.ipynb
          - nbs/api/data/profiles.ipynb
          - nbs/api/data/readers/walk.ipynb
          - nbs/api/data/readers/folders.ipynb
          - nbs/api/data/readers/grids.ipynb
          - nbs/api/data/readers/sheets.ipynb
          - nbs/api/data/readers/columns.ipynb
          - nbs/api/data/readers/paths.ipynb
          - nbs/api/data/readers/tables.ipynb
          - nbs/api/data/readers/arrays.ipynb
          - nbs/api/data/readers/npz.ipynb
          - nbs/api/data/readers/items.ipynb
          - nbs/api/data/readers/listing.ipynb
          - nbs/api/data/readers/decoding.ipynb
          - nbs/api/data/readers/unlabelled.ipynb
          - nbs/api/data/mapped.ipynb
          - nbs/api/data/review.ipynb
          - nbs/api/data/readers/named.ipynb
          - nbs/api/data/readers/downloads.ipynb
          - nbs/api/data/readers/formats.ipynb
          - nbs/api/data/batches.ipynb
          - nbs/api/data/mirroring.ipynb
      - section: Shift
        contents:
          - nbs/api/data/shift.ipynb
          - nbs/api/data/ood.ipynb
          - nbs/api/data/corruptions/table.ipynb
          - nbs/api/data/corruptions/pixels.ipynb
          - nbs/api/data/corruptions/noise.ipynb
          - nbs/api/data/corruptions/blur.ipynb
          - nbs/api/data/corruptions/weather.ipynb
          - nbs/api/data/corruptions/frost.ipynb
          - nbs/api/data/corruptions/spatter.ipynb
          - nbs/api/data/corruptions/digital.ipynb
      - section: The main job
        contents:
          - nbs/api/job/main.ipynb
          - nbs/api/job/inputs.ipynb
          - nbs/api/job/folder.ipynb
          - nbs/api/job/time_limit.ipynb
          - nbs/api/job/plan.ipynb
          - nbs/api/job/control.ipynb
          - nbs/api/job/report.ipynb
          - nbs/api/job/trust.ipynb
          - nbs/api/job/suspects.ipynb
          - nbs/api/job/run.ipynb
          - nbs/api/job/request.ipynb
          - nbs/api/job/predict.ipynb
          - nbs/api/job/reselect.ipynb
          - nbs/api/job/classifier.ipynb
      - section: Plots
        contents:
          - nbs/api/plots/run.ipynb
          - nbs/api/plots/ensemble.ipynb
          - nbs/api/plots/networks.ipynb
          - nbs/api/plots/data.ipynb
          - nbs/api/plots/classes.ipynb
          - nbs/api/plots/style.ipynb
      - section: Studies
        contents:
          - nbs/api/study/design.ipynb
          - nbs/api/study/runner.ipynb
          - nbs/api/study/tables.ipynb
          - nbs/api/study/charts.ipynb
          - nbs/api/study/claims.ipynb
          - nbs/api/study/rivals.ipynb
      - section: Benchmarks
        contents:
          - nbs/api/bench/steps.ipynb
          - nbs/api/bench/workers.ipynb
          - nbs/api/bench/pipeline.ipynb
          - nbs/api/bench/transfer.ipynb
          - nbs/api/bench/overhead.ipynb
          - nbs/api/bench/profiling.ipynb
      - section: Basics
        contents:
          - nbs/api/init.ipynb
          - nbs/api/settings.ipynb
          - nbs/api/presets.ipynb
          - nbs/api/earlier.ipynb
          - nbs/api/code_hash.ipynb
          - nbs/api/seeds.ipynb
          - nbs/api/files.ipynb
          - nbs/api/text.ipynb
          - nbs/api/frames.ipynb
          - nbs/api/devices.ipynb
          - nbs/api/gpus.ipynb
          - nbs/api/kernels.ipynb
          - nbs/api/progress.ipynb
          - nbs/api/deadline.ipynb
          - nbs/api/locks.ipynb
          - nbs/api/parameters.ipynb
          - nbs/api/renamed.ipynb
