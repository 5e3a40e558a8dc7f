package adoption_test

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func imageAt(ref tracker.Reference, get func(context.Context, tracker.Reference) (*build, error)) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		b, err := get(ctx, ref)
		if err != nil {
			return "", err
		}
		return b.Status.Image, nil
	}
}

func actingAs(ctx context.Context, user string) context.Context {
	return duck.WithImpersonation(ctx, rest.ImpersonationConfig{UserName: user})
}

func TestATenantsReadsFollowItsRightsAndTheRightToImpersonateIt(t *testing.T) {
	conform(t, func(t *testing.T, w *world) {
		builds := w.builds()
		builds.create("app", image("1"))
		w.impersonable(false)
		w.tenantMay(builds.crd, false)
		read := imageAt(builds.ref("app"), tracker.Get[build])
		own := w.observer(read).reads("1")
		w.observer(func(ctx context.Context) (string, error) { return read(actingAs(ctx, "")) }).reads("Refused")
		o := w.observer(func(ctx context.Context) (string, error) { return read(actingAs(ctx, w.tenant)) }).reads("Forbidden")
		if !errors.Is(o.err, duck.ErrCannotImpersonate) {
			t.Fatalf("%v is not ErrCannotImpersonate", o.err)
		}

		w.impersonable(true)
		if o.wakesTo("Forbidden"); errors.Is(o.err, duck.ErrCannotImpersonate) {
			t.Fatalf("%v is still ErrCannotImpersonate", o.err)
		}
		w.tenantMay(builds.crd, true)
		o.wakesTo("1")
		builds.patch("app", image("2"))
		o.wakesTo("2")
		w.tenantMay(builds.crd, false)
		o.wakesTo("Forbidden")
		own.wakesTo("2")
	})
}

func TestEveryReadOfTheManagersClientIsMadeAsTheTenant(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"on demand", "informer", "DisableFor"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			namespace := env.Namespace(t)
			putSecret(t, namespace, "wanted", "1", nil)
			allowed, denied, options := env.Identity(t), env.Identity(t), confinedTo(namespace)
			allowed.Grant(t, namespace, testenv.Rule(corev1.Resource("secrets")))
			if setting == "DisableFor" {
				options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}
			}
			o := newManaged(t, env.Config(), options).withParent(namespace)
			if setting == "informer" {
				_, err := o.GetCache().GetInformer(t.Context(), &corev1.Secret{})
				must(t, err)
			}
			_, seen := o.reading(func(ctx context.Context) (string, error) {
				return o.secretReader()(actingAs(ctx, allowed.User))
			})
			c := o.started()

			for _, reader := range []client.Reader{c, o.GetAPIReader()} {
				for object, list := range secretForms() {
					for user, want := range map[string]func(error) bool{
						allowed.User: func(err error) bool { return err == nil },
						denied.User:  apierrors.IsForbidden,
						"":           func(err error) bool { return errors.Is(err, duck.ErrRefused) },
					} {
						ctx, key := actingAs(t.Context(), user), client.ObjectKey{Namespace: namespace, Name: "wanted"}
						must(t, reader.Get(t.Context(), key, object))
						for _, err := range []error{reader.Get(ctx, key, object), reader.List(ctx, list, client.InNamespace(namespace))} {
							if !want(err) {
								t.Errorf("%T read a %T as %q: %v", reader, object, user, err)
							}
						}
					}
				}
			}
			becomes(t, "what the pass read", "1", seen)
			putSecret(t, namespace, "wanted", "2", nil)
			becomes(t, "what the pass read", "2", seen)
		})
	}
}

func TestTheManagersClientReadsAnotherCluster(t *testing.T) {
	t.Parallel()
	namespace, edge := env.Namespace(t), testenv.New(t)
	edge.CreateNamespace(t, namespace)
	there, err := client.New(edge.Config(), client.Options{})
	must(t, err)
	secret := &corev1.Secret{StringData: map[string]string{"key": "there"}}
	secret.Namespace, secret.Name = namespace, "wanted"
	must(t, there.Create(t.Context(), secret))
	putSecret(t, namespace, "wanted", "here", nil)
	putSecret(t, namespace, "only-here", "here", nil)

	o := newManaged(t, env.Config(), confinedTo(namespace)).withParent(namespace)
	_, seen := o.reading(func(ctx context.Context) (string, error) {
		return o.secretReader()(duck.WithCluster(ctx, "edge", edge.Config()))
	})
	c, ctx := o.started(), duck.WithCluster(t.Context(), "edge", edge.Config())
	becomes(t, "what the pass read", "there", seen)
	secret.Data["key"] = []byte("2")
	must(t, there.Update(t.Context(), secret))
	becomes(t, "what the pass read", "2", seen)

	onlyHere := client.ObjectKey{Namespace: namespace, Name: "only-here"}
	for object := range secretForms() {
		if must(t, c.Get(ctx, client.ObjectKeyFromObject(secret), object)); object.GetUID() != secret.UID {
			t.Errorf("a %T has the UID %s, want %s", object, object.GetUID(), secret.UID)
		}
		if err := c.Get(ctx, onlyHere, object); !apierrors.IsNotFound(err) {
			t.Errorf("a %T was read from the manager's own cluster: %v", object, err)
		}
		if err := o.GetAPIReader().Get(ctx, onlyHere, object); !apierrors.IsNotFound(err) {
			t.Errorf("the API reader read a %T from the manager's own cluster: %v", object, err)
		}
	}
}
