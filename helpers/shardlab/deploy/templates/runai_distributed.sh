{% include "runai_preamble.sh" %}
# The cluster needs LeaderWorkerSet, which sets the two LWS_ variables. Single quotes keep your shell off them.
# shellcheck disable=SC2016
runai inference distributed submit {{ service.name }}{{ in_project }} \
{% include "runai_common.sh" %}
    --replicas {{ service.replicas }} --workers {{ replica.pods - 1 }} \
    --command {{ [service.command] | one_argument }} \
    --arguments {{ service.arguments() | one_argument }} \
    --worker-arguments {{ service.arguments(worker=true) | one_argument }}

# Its state and address:  runai inference distributed describe {{ service.name }}{{ in_project }}
# To give the GPUs back:  runai inference distributed delete {{ service.name }}{{ in_project }}
