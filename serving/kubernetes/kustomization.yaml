# kubectl apply -k serving/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
images:
  - name: ood-guard
    newName: ood-guard # Where you pushed the image.
    newTag: 0.1.0
