{{- $own := .Values.learner }}
{{- $labels := include "apex.labels" (list . "learner") }}
{{- $claim := $own.volume.existingClaim | default (printf "%s-runs" (include "apex.name" .)) }}
{{- $folder := include "apex.literal" (printf "runs/%v" $own.run) }}
{{- $resources := deepCopy $own.resources }}
{{- if $own.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $own.gpus)) }}
{{- end }}
{{- if not $own.volume.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  labels: {{- $labels | nindent 4 }}
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  {{- with $own.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ $own.volume.size }} }
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "apex.name" . }}-learner-{{ include "apex.run" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  backoffLimit: 10
  {{- include "apex.replaceWhatWasStopped" . | nindent 2 }}
      # A mistake in the settings would only come again.
      - action: FailJob
        onExitCodes: { operator: In, values: [2] }
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "apex.pod" (list . 1000) | nindent 6 }}
      restartPolicy: Never
      terminationGracePeriodSeconds: 120 # for the last checkpoint
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      volumes:
        - name: runs
          persistentVolumeClaim: { claimName: {{ $claim }} }
      containers:
        - name: learner
          image: {{ $own.image | default .Values.image | quote }}
          command: [apex-learner, --suspended-status=143, --run-dir, {{ $folder }}]
          args:
            {{- range .Values.training }}
            - {{ include "apex.literal" . }}
            {{- end }}
          env:
            {{- if $own.gpus }}
            - { name: APEX_DEVICE, value: cuda } # auto would take the CPU if the GPU is unusable
            {{- end }}
            {{- include "apex.env" . | nindent 12 }}
          volumeMounts: [{ name: runs, mountPath: /work/runs }]
          # No liveness probe: it waits out the loss of Redis, and exits when a thread fails.
          readinessProbe:
            exec: { command: [sh, -c, "apex status --redis-wait=0 --json | grep -q '\"state\":\"running\"'"] }
            periodSeconds: 30
            timeoutSeconds: 20
          resources: {{ toJson $resources }}
          {{- include "apex.unprivileged" . | nindent 10 }}
