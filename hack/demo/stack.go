package main

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/examples/stack/api/v1alpha1"
	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
)

func (d *demo) repairAndPrune() {
	ctx, core := d.t.Context(), d.env.Kube.CoreV1()
	configured := func() (string, error) {
		const want = "db:5432"
		configMap, err := core.ConfigMaps(namespace).Get(ctx, "app", metav1.GetOptions{})
		if err == nil && configMap.Data["database"] != want {
			err = fmt.Errorf("the ConfigMap has %v", configMap.Data)
		}
		return "ConfigMap app has database=" + want, err
	}

	var operator *testenv.Process
	d.do("Start bin/stack, the operator of examples/stack, with its sample: a Stack of three manifests", func() {
		identity := shipped.InstallStack(d.t, d.env, namespace)
		operator = d.env.Exec(d.t, testenv.Command{Path: d.program("stack"), Args: []string{"--kubeconfig", d.env.Kubeconfig(d.t, identity.Config())}})
	})
	d.see(d.stackEvent("Created"))
	d.see(configured)

	d.do("Edit the ConfigMap by hand", func() {
		_, err := core.ConfigMaps(namespace).Patch(ctx, "app", types.MergePatchType, []byte(`{"data": {"database": "elsewhere"}}`), metav1.PatchOptions{})
		d.must(err)
	})
	d.see(d.stackEvent("Repaired"))
	d.see(configured)

	d.do("Take the Service out of the Stack", func() {
		_, err := d.env.Dynamic.Resource(v1alpha1.GroupVersion.WithResource("stacks")).Namespace(namespace).
			Patch(ctx, "app", types.JSONPatchType, []byte(`[{"op": "remove", "path": "/spec/manifests/2"}]`), metav1.PatchOptions{})
		d.must(err)
	})
	d.see(d.stackEvent("Pruned"))
	d.see(func() (string, error) {
		if _, err := core.Services(namespace).Get(ctx, "app-db", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return "", errors.Join(errors.New("the Service is not gone"), err)
		}
		return "Service app-db is gone", nil
	})

	d.stop("the operator", operator)
}

func (d *demo) stackEvent(reason string) observation {
	return func() (string, error) {
		events, err := d.env.Kube.CoreV1().Events(namespace).List(d.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=Stack"})
		d.must(err)
		n := slices.IndexFunc(events.Items, func(e corev1.Event) bool { return e.Reason == reason })
		if n < 0 {
			return "", fmt.Errorf("the Stack has no event %s", reason)
		}
		return "event on the Stack: " + events.Items[n].Message, nil
	}
}
