{% from "pod.yaml" import pod %}
{% include "kubernetes_preamble.yaml" %}
# Its address: kubectl{{ in_project }} get ksvc {{ service.name }}
# Knative must be 1.15 or later, with these enabled in its config-features:
#   kubernetes.podspec-persistent-volume-claim, kubernetes.podspec-persistent-volume-write
{% if service.node_pool %}
#   kubernetes.podspec-nodeselector
{% endif %}
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: "{{ service.name }}"
{% if service.project %}
  namespace: "{{ service.project }}"
{% endif %}
{% if not service.public %}
  labels:
    networking.knative.dev/visibility: cluster-local  # no outside address; any pod in the cluster can call it
{% endif %}
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/min-scale: "{{ service.replicas }}"
        autoscaling.knative.dev/max-scale: "{{ service.max_replicas }}"
{% if service.scales %}
        autoscaling.knative.dev/metric: concurrency
        autoscaling.knative.dev/target: "{{ service.concurrency }}"  # requests that fill a replica
        autoscaling.knative.dev/scale-down-delay: 15m  # since starting again is slow
{% endif %}
        serving.knative.dev/progress-deadline: {{ pull_s + load_s }}s  # to pull the image, and then for the startup probe
    spec:
      timeoutSeconds: 600  # for one answer
      responseStartTimeoutSeconds: 600  # one that is not streamed starts only when it is done
      {{ pod() | indent(6) | trim }}
