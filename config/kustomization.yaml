apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- crd/duckwatch.dev_envbindings.yaml
- ducks/addressable-role.yaml
- ducks/podspecable-role.yaml
- rbac.yaml
- deployment.yaml
# No image is published: build the Dockerfile, push it, and name it here.
images:
- name: duckwatch-controller
  newName: registry.example.com/duckwatch-controller
  newTag: dev
