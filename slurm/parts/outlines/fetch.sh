#!/bin/bash
#% if stands_alone
# Download what serve.sbatch needs: the container image, if any, the model, and any adapter or draft model.
#
#   bash fetch.sh MODEL [--revision REV] [-- vllm serve flags]
#% else
# Download what one job needs, so that it can run offline.
#
#   @@submit_line@@
#% endif
#
# Run it where there is a network, which usually means a login node. It may be run again after an interruption.
# For a gated model, run `hf auth login` first, or export HF_TOKEN: no token belongs in this file.

main() {
    load_site
    read_arguments "$@"
    choose_caches
    container=()
#% if uses.container
    if [[ -n $IMAGE ]]; then fetch_image; fi
#% endif
    fetch_model
#% if uses.further_models
    for_further_models fetch_further_model
#% endif
#% if uses.container
    if [[ -n $IMAGE ]]; then check_image; fi
#% endif
    echo "Ready to serve $wanted offline."
}

# --- Your site. Keep these the same as in the job's script.
#% include "set_up.sh"
settings() {
#% filter with_values(settings)
    MODEL=''                                  # a first argument replaces it
    REVISION=main                             # of that model: a branch, a tag or a commit; --revision replaces it
#% if uses.further_models
    FLAGS=()                                  # those of vllm serve that name an adapter or a draft model
#% endif
#% if uses.container
    IMAGE=${IMAGE:-}                          # a container; empty: none
#% endif
#% if uses.apptainer
    IMAGE_SOURCE=${IMAGE_SOURCE:-$(vllms_own_image)}  # what IMAGE is made from
#% endif
#% if uses.container
    RUNTIME=(apptainer exec --nv)             # what runs IMAGE
#% endif
#% if stands_alone
    # RUNTIME may also be (singularity exec --nv) or (shifter).
#% endif
    SCRATCH_DIR=${SCRATCH_DIR:-}              # for models and caches; empty: their usual places in your home
    SHARED_MODELS=${SHARED_MODELS:-}          # a class's read-only folder of models, searched before your own
#% endfilter
}

# --- The steps that main calls.

#% if stands_alone
#% include "origin.sh"
#% endif
#% include "fail.sh"
#% include "load_site.sh"
#% include "fetch_model.sh"
#% include "model_files.sh"
#% if uses.further_models
#% include "further_models.sh"
#% include "fetch_further_models.sh"
#% endif
#% if uses.container
#% include "fetch_image.sh"
#% include "host_software.sh"
#% include "torchcodec.sh"
#% endif
#% if uses.apptainer
#% include "bind.sh"
#% endif
main "$@"
