#!/bin/bash
{% include "summary.txt" %}
# First: runai login. The PVC {{ service.pvc }} must exist, and be writable from many nodes.
{% if service.secret %}
# The project's secret {{ service.secret }} must hold the key HF_TOKEN: Workload manager > Credentials makes one,
# and shows its Kubernetes name. For a model that is not gated, use --no-secret.
{% endif %}
