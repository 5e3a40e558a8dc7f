package main

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/internal/testenv/shipped"
	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// bindingsWork starts the shipped controller, with its default flags, over EnvBindings that
// each have a Deployment and a source of their own. It has a control plane to itself.
func bindingsWork(count int) work {
	return work{name: "bindings", group: "bindings", contenders: []contender{{name: ours}}, alone: func(t testenv.TB) figures {
		env, err := testenv.Start()
		fatal(t, err)
		defer func() { fatal(t, env.Stop()) }()
		installed := shipped.Install(t, env)
		env.InstallCRD(t, gaugeCRD)
		installed.OptIn(t, shipped.AnyKind, testenv.Rule(gaugeCRD.Resource()))
		for i := range count {
			if i < namespaces {
				env.CreateNamespace(t, namespaceOf(i))
			}
			createBinding(t, env, installed, types.NamespacedName{Namespace: namespaceOf(i), Name: fmt.Sprint("web-", i)})
		}
		bindings := installed.Client.DuckwatchV1alpha1().EnvBindings("")
		events, err := bindings.Watch(t.Context(), metav1.ListOptions{})
		fatal(t, err)
		defer events.Stop()

		program := env.Build(t, "./cmd/controller")
		start := time.Now()
		controller := env.Exec(quiet{t}, testenv.Command{Path: program, Args: []string{"--disable-ha", "--kubeconfig", env.Kubeconfig(t, installed.Identity.Config())}})
		defer controller.Kill()
		for ready, limit := map[types.UID]bool{}, time.After(patience); len(ready) < count; {
			select {
			case event := <-events.ResultChan():
				binding, ok := event.Object.(*v1alpha1.EnvBinding)
				if !ok {
					t.Fatalf("the watch of the EnvBindings has ended: %v", event)
				} else if binding.IsReady() {
					ready[binding.UID] = true
				}
			case <-limit:
				t.Fatalf("only %d of %d EnvBindings are ready", len(ready), count)
			}
		}
		return figures{elapsed: time.Since(start).Seconds(), cpu: cpuTime(controller.PID()), resident: procBytes(fmt.Sprintf("/proc/%d/status", controller.PID()), "VmHWM")}
	}}
}

func createBinding(t testenv.TB, env *testenv.Env, installed *shipped.Installation, key types.NamespacedName) {
	source := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"endpoint": "postgres://" + key.Name}}}
	source.SetGroupVersionKind(gaugeCRD.GVK())
	source.SetName(key.Name)
	_, sourceErr := env.Dynamic.Resource(gaugeCRD.GVR()).Namespace(key.Namespace).Create(t.Context(), source, metav1.CreateOptions{})
	_, subjectErr := env.Kube.AppsV1().Deployments(key.Namespace).Create(t.Context(), shipped.Deployment(key.Name), metav1.CreateOptions{})
	_, err := installed.Client.DuckwatchV1alpha1().EnvBindings(key.Namespace).Create(t.Context(), &v1alpha1.EnvBinding{
		ObjectMeta: metav1.ObjectMeta{Name: key.Name},
		Spec: v1alpha1.EnvBindingSpec{
			Subject: v1alpha1.Subject{APIVersion: "apps/v1", Kind: "Deployment", Name: key.Name},
			Env:     []v1alpha1.EnvVar{{Name: "DB_URL", FieldPath: ".status.endpoint", From: v1alpha1.Source{APIVersion: gaugeCRD.APIVersion(), Kind: gaugeCRD.Kind, Name: key.Name}}},
		},
	}, metav1.CreateOptions{})
	fatal(t, errors.Join(sourceErr, subjectErr, err))
}
