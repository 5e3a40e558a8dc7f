package main

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

const secretName = "orders-credentials"

func (d *demo) bindPassword() {
	ctx, generation := d.t.Context(), d.deployment().Generation
	setPassword := func(password string) {
		secret := applycorev1.Secret(secretName, namespace).WithData(map[string][]byte{"password": []byte(password)})
		_, err := d.env.Kube.CoreV1().Secrets(namespace).Apply(ctx, secret, metav1.ApplyOptions{FieldManager: "demo"})
		d.must(err)
	}
	rolledWith := func(password string) observation {
		generation++
		return func() (string, error) {
			deployment := d.deployment()
			got, err := d.Environment(ctx, namespace, deployment.Spec.Template.Spec.Containers[0])
			if err == nil && (got["DB_PASSWORD"] != password || deployment.Generation != generation) {
				err = fmt.Errorf("generation %d gets %v", deployment.Generation, got)
			}
			return fmt.Sprintf("the Deployment, at generation %d, gets DB_PASSWORD=%s by a secretKeyRef to %s", generation, password, secretName), err
		}
	}

	d.do("Bind the password of the Secret that the Database names, as the ServiceAccount shop/binder", func() {
		setPassword("swordfish")
		d.Apply(d.t, "impersonation.yaml")
		d.env.ServiceAccount(d.t, namespace, "binder").Grant(d.t, namespace, testenv.Rule(databases.Resource()), testenv.Rule(corev1.Resource("secrets")),
			testenv.Rule(appsv1.Resource("deployments"), "get", "list", "watch", "patch"))
		_, err := d.Client.DuckwatchV1alpha1().EnvBindings(namespace).Patch(ctx, "web", types.JSONPatchType, []byte(`[
			{"op": "add", "path": "/spec/serviceAccountName", "value": "binder"},
			{"op": "add", "path": "/spec/env/-", "value": {"name": "DB_PASSWORD", "fieldPath": ".status.binding.name", "secretKey": "password",
				"from": {"apiVersion": "db.example.com/v1", "kind": "Database", "name": "orders"}}}]`), metav1.PatchOptions{})
		d.must(err)
	})
	d.see(rolledWith("swordfish"))

	d.do("Rotate the password. The controller reads only the Secret's version.", func() { setPassword("marlin") })
	d.see(rolledWith("marlin"))
}
