{% from "pod.yaml" import pod %}
{% include "kubernetes_preamble.yaml" %}
# To reach it: kubectl{{ in_project }} port-forward service/{{ service.name }}-api 8000:8000
# The cluster needs the LeaderWorkerSet controller, which sets the LWS_ variables in each pod.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: "{{ service.name }}"
{% if service.project %}
  namespace: "{{ service.project }}"
{% endif %}
spec:
  replicas: {{ service.replicas }}  # whole groups, each one copy of the model
  startupPolicy: LeaderCreated  # the leader cannot become ready until its workers have joined
  leaderWorkerTemplate:
    size: {{ replica.pods }}  # with the leader
    restartPolicy: RecreateGroupOnPodRestart  # no rank is of use without the others
{% if replica.pods > 1 %}
    leaderTemplate:
      spec:
        {{ pod() | indent(8) | trim }}
{% endif %}
    workerTemplate:
      spec:
{% if replica.pods > 1 %}
        {{ pod(worker=true) | indent(8) | trim }}
{% else %}
        {{ pod() | indent(8) | trim }}
{% endif %}
---
# The one endpoint. Only leaders serve the API.
apiVersion: v1
kind: Service
metadata:
  name: "{{ service.name }}-api"
{% if service.project %}
  namespace: "{{ service.project }}"
{% endif %}
spec:
  type: ClusterIP
  selector:
    leaderworkerset.sigs.k8s.io/name: "{{ service.name }}"
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports: [{name: http, port: 8000, targetPort: 8000}]
---
# Nothing here has a password. This keeps the ranks' ports to the ranks, and the API to this namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "{{ service.name }}"
{% if service.project %}
  namespace: "{{ service.project }}"
{% endif %}
spec:
  podSelector: {matchLabels: {leaderworkerset.sigs.k8s.io/name: "{{ service.name }}"}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {leaderworkerset.sigs.k8s.io/name: "{{ service.name }}"}}}]
    - from: [{podSelector: {}}]
      ports: [{port: 8000}]
