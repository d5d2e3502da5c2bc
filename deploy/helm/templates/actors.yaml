{{- $own := .Values.actors }}
{{- $labels := include "apex.labels" (list . "actor") }}
# A Job and no Deployment, so that actors which end with the run are not started again.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "apex.name" . }}-actors-{{ list (include "apex.run" .) (omit $own "count") | toJson | sha256sum | trunc 8 }}
  labels: {{- $labels | nindent 4 }}
spec:
  parallelism: {{ $own.count }}
  # Each actor backs off by itself, and one that keeps failing ends no other.
  completionMode: Indexed
  completions: {{ $own.count }}
  backoffLimitPerIndex: 20
  {{- include "apex.replaceWhatWasStopped" . | nindent 2 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: { cluster-autoscaler.kubernetes.io/safe-to-evict: "true" }
    spec:
      {{- include "apex.pod" (list . 1000) | nindent 6 }}
      restartPolicy: Never
      shareProcessNamespace: true # the pod's first process then reaps what a simulator leaves
      terminationGracePeriodSeconds: 25 # spot nodes give as little as 30
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      containers:
        - name: actor
          image: {{ .Values.image | quote }}
          command: [apex-actor, --suspended-status=143, --one-run{{ with $own.envs }}, --envs={{ . }}{{ end }}]
          env: {{- include "apex.env" . | nindent 12 }}
          readinessProbe:
            exec: { command: [sh, -c, 'apex status --redis-wait=0 --json | grep -q "\"host\":\"`uname -n`\""'] }
            periodSeconds: 60
            timeoutSeconds: 20
          resources: {{ toJson $own.resources }}
          {{- include "apex.unprivileged" . | nindent 10 }}
