package adoption_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func TestFinalizeSkipsItsCleanUpOnlyWhenTheObjectIsConfirmedGone(t *testing.T) {
	t.Parallel()
	id, namespace := env.Identity(t), env.Namespace(t)
	builds := objects{t, env.Dynamic, env.InstallCRD(t, testenv.CRD{Kind: "Build", Versions: []string{"v1", "v2"}}), namespace}
	env.InstallCRD(t, testenv.CRD{Group: builds.crd.Group, Kind: "Bystander"})
	builds.create("app", image("1"))
	ctx, app := withFactory(t, id.Config()), builds.ref("app")

	// finalize returns "cleaned" and the image, "skipped", or the reason and text of an error that is retried.
	finalize := func(ctx context.Context, ref tracker.Reference) string {
		outcome := "skipped"
		passes := tracker.New(ctx, func(types.NamespacedName) {}, tracker.WithOwnNamespaceOnly())
		err := passes.Observe(ctx, types.NamespacedName{Namespace: namespace, Name: "web"}, func(ctx context.Context) error {
			return tracker.Finalize(ctx, ref, func(found *build) error {
				outcome = "cleaned " + found.Status.Image
				return nil
			})
		})
		if err != nil && !controller.IsSkipKey(err) {
			return tracker.Reason(err) + ": " + err.Error()
		}
		return outcome
	}
	// Discovery follows an edit of a CRD a moment later. Nothing may be skipped meanwhile.
	expect := func(ctx context.Context, ref tracker.Reference, reason, text string) {
		t.Helper()
		testenv.Eventually(t, func() error {
			got := finalize(ctx, ref)
			if got == "skipped" && reason != "skipped" {
				t.Fatalf("the clean-up was skipped, want %s with %q", reason, text)
			}
			if !strings.HasPrefix(got, reason) || !strings.Contains(got, text) {
				return errors.New(got)
			}
			return nil
		})
	}
	serve := func(v1, v2 bool) {
		env.EditCRD(t, builds.crd.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
			crd.Spec.Versions[0].Served, crd.Spec.Versions[1].Served = v1, v2
		})
	}

	expect(ctx, app, "Forbidden", "grant get")
	expired := id.Config()
	expired.BearerToken = "expired"
	if got := finalize(withFactory(t, expired), app); !strings.Contains(got, "credentials") {
		t.Errorf("with an expired token: %s", got)
	}
	id.Grant(t, namespace, testenv.Rule(builds.crd.Resource(), "get"))
	expect(ctx, app, "cleaned", "1")
	expect(ctx, builds.ref("absent"), "skipped", "")
	expect(ctx, tracker.Reference{APIVersion: "extensions/v1beta1", Kind: "Ingress", Name: "web"}, "UnknownKind", "networking.k8s.io")

	serve(false, true)
	expect(ctx, app, "UnknownKind", "the versions served are v2")
	expect(ctx, builds.ref("absent"), "skipped", "")

	serve(false, false)
	expect(ctx, app, "Forbidden", "customresourcedefinitions")
	id.Grant(t, "", testenv.Rule(apiextensionsv1.Resource("customresourcedefinitions"), "get", "list"))
	expect(ctx, app, "UnknownKind", "serves no version")

	env.RemoveCRD(t, builds.crd)
	expect(ctx, app, "skipped", "")
}
