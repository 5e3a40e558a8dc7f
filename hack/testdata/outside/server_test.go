package main

// hack/test-outside.sh copies this file into the module that it creates. It uses
// only what that module can import.

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"knative.dev/pkg/controller"
	"knative.dev/pkg/injection"
	"sigs.k8s.io/yaml"

	"example.com/deployer/deployer"
)

const (
	buildCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kanikobuilds.build.example.com}
spec:
  group: build.example.com
  names: {kind: KanikoBuild, plural: kanikobuilds}
  scope: Namespaced
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`

	web = `
apiVersion: deploy.example.com/v1alpha1
kind: Deployer
metadata: {name: web, namespace: default}
spec: {build: {apiVersion: build.example.com/v1, kind: KanikoBuild, name: app}}`

	build = `
apiVersion: build.example.com/v1
kind: KanikoBuild
metadata: {name: app, namespace: default}
status:
  image: `
)

func TestDeployerFollowsABuildOnARealServer(t *testing.T) {
	kubeconfig := os.Getenv("OUTSIDE_KUBECONFIG")
	if kubeconfig == "" {
		t.Fatal("OUTSIDE_KUBECONFIG is not set: run hack/test-outside.sh")
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	client, kube := dynamic.NewForConfigOrDie(config), kubernetes.NewForConfigOrDie(config)

	eventually := func(what string, check func(context.Context) (bool, error)) {
		t.Helper()
		var last error
		if wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (done bool, _ error) {
			done, last = check(ctx)
			return done, nil
		}) != nil {
			t.Fatalf("timed out waiting for %s; last error: %v", what, last)
		}
	}
	apply := func(resource, text string) {
		t.Helper()
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), o); err != nil {
			t.Fatal(err)
		}
		gvr := schema.FromAPIVersionAndKind(o.GetAPIVersion(), "").GroupVersion().WithResource(resource)
		eventually(o.GetName()+" to apply", func(ctx context.Context) (bool, error) {
			_, err := client.Resource(gvr).Namespace(o.GetNamespace()).Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: "test"})
			return err == nil, err
		})
	}
	file := func(path string) string {
		t.Helper()
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}

	apply("clusterroles", file("config/ducks/build-role.yaml"))
	apply("customresourcedefinitions", file("config/crd/deploy.example.com_deployers.yaml"))
	apply("deployers", web)

	t.Setenv("SYSTEM_NAMESPACE", "default") // for an informer factory that main.go links
	// These are sharedmain's steps, less the ports that it opens on every interface.
	ctx, startInformers := injection.EnableInjectionOrDie(t.Context(), config)
	impl := deployer.NewController(ctx, nil)
	startInformers()
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := controller.StartAll(ctx, impl); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(wg.Wait)

	apply("customresourcedefinitions", buildCRD)
	for _, image := range []string{"app:1", "app:2"} {
		apply("kanikobuilds", build+image)
		eventually("the Deployment to run "+image, func(ctx context.Context) (bool, error) {
			d, err := kube.AppsV1().Deployments("default").Get(ctx, "web", metav1.GetOptions{})
			return err == nil && d.Spec.Template.Spec.Containers[0].Image == image, err
		})
	}
}
