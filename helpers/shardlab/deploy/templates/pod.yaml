{% macro pod(worker=false) %}
{% set vendor = "amd.com" if service.amd else "nvidia.com" %}
automountServiceAccountToken: false
enableServiceLinks: false  # a service named vllm would set VLLM_PORT
{# Knative allows tolerations only behind a further feature flag. #}
{% if service.format == "lws" %}
tolerations: [{key: "{{ vendor }}/gpu", operator: Exists, effect: NoSchedule}]
{% endif %}
{% if service.node_pool %}
{% set label, value = service.node_pool.split("=") %}
nodeSelector: {"{{ label }}": "{{ value }}"}
{% endif %}
containers:
  - name: vllm
    image: "{{ service.image }}"
    command: [{{ service.command | map("json") | join(", ") }}]
    args: [
{% for group in service.arguments(worker) %}
      {{ group | map("json") | join(", ") }}{{ "" if loop.last else "," }}
{% endfor %}
      ]
    env:
      - {name: HF_HOME, value: {{ store }}}
{% if service.secret %}
      - name: HF_TOKEN
        valueFrom: {secretKeyRef: {name: "{{ service.secret }}", key: HF_TOKEN, optional: true}}
{% endif %}
{% if replica.pods > 1 %}
      - {name: VLLM_HOST_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
{% endif %}
{% for name, value in variables | dictsort %}
      - {name: {{ name }}, value: {{ value | json }}}
{% endfor %}
    resources:
      requests: {cpu: "{{ cores }}", memory: {{ memory_gib }}Gi}
      limits: {"{{ vendor }}/gpu": "{{ gpus }}"}
    volumeMounts:
      - {name: models, mountPath: {{ store }}}
      - {name: shm, mountPath: /dev/shm}
{% if not worker %}
    ports: [{containerPort: 8000}]
    # The other two probes wait for this one, which allows {{ load_s }} s for loading.
    startupProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: {{ load_s // 10 }}}
    readinessProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
    livenessProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 15, timeoutSeconds: 10, failureThreshold: 8}
{% endif %}
volumes:
  - name: models
    persistentVolumeClaim: {claimName: "{{ service.pvc }}"}
  - name: shm  # vLLM's processes talk through it, and a container's own has 64 MiB
    emptyDir: {medium: Memory, sizeLimit: {{ shm_gib }}Gi}
{% endmacro %}
