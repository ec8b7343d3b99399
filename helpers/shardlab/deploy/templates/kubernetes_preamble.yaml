{% include "summary.txt" %}
# The PVC {{ service.pvc }} must exist, and be ReadWriteMany.
{% if service.secret %}
# For a gated model, first store your token, from the file that `hf auth login` wrote:
#   kubectl{{ in_project }} create secret generic {{ service.secret }} --from-file=HF_TOKEN="${HF_HOME:-$HOME/.cache/huggingface}/token"
{% endif %}
# Then: kubectl apply -f THIS_FILE
