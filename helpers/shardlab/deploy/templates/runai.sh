{% include "runai_preamble.sh" %}
runai inference submit {{ service.name }}{{ in_project }} \
{% include "runai_common.sh" %}
    --min-replicas {{ service.replicas }} --max-replicas {{ service.max_replicas }} --initialization-timeout-seconds {{ load_s }} \
{% if service.scales %}
    --metric concurrency --metric-threshold {{ service.concurrency }} --scale-down-delay-seconds 900 \
{% endif %}
    --command -- {{ service.command | shell }} \
{% for group in service.arguments() %}
    {{ group | shell }}{{ "" if loop.last else " \\" }}
{% endfor %}

# Its state and address:  runai inference describe {{ service.name }}{{ in_project }}
# To give the GPUs back:  runai inference delete {{ service.name }}{{ in_project }}
