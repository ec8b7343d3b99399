    --image {{ service.image }} \
    --gpu-devices-request {{ gpus }} --cpu-core-request {{ cores }} --cpu-memory-request {{ memory_gib }}G --large-shm \
{% if service.node_pool %}
    --node-pools {{ service.node_pool }} \
{% endif %}
    --serving-port container=8000,authorization-type={{ "public" if service.public else "authenticatedUsers" }} \
    --existing-pvc claimname={{ service.pvc }},path={{ store }} \
{% if service.secret %}
    --env-secret HF_TOKEN={{ service.secret }},key=HF_TOKEN \
{% endif %}
    -e HF_HOME={{ store }}{% for name, value in variables.items() %} -e {{ name }}={{ value }}{% endfor %} \
