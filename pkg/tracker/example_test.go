package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A read that fails subscribes too, so the observer is woken when the object
// appears. reconciler.Attach makes the calls to New and Observe for you.
func Example() {
	ctx, _ := fake.With(context.Background())
	t := tracker.New(ctx, func(key types.NamespacedName) { fmt.Println("wake", key) })
	key := types.NamespacedName{Namespace: "shop", Name: "web"}
	ref := tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Name: "theme"}

	reconcile := func(ctx context.Context) error {
		colour, err := tracker.Field(ctx, ref, ".data.colour")
		if err != nil {
			return err
		}
		fmt.Println("colour is", colour)
		return nil
	}

	fmt.Println(t.Observe(ctx, key, reconcile))
	put(ctx, "theme", map[string]any{"colour": "teal"})
	fmt.Println(t.Observe(ctx, key, reconcile))
	// Output:
	// configmaps "theme" not found in namespace shop
	// wake shop/web
	// colour is teal
	// <nil>
}

// A struct names the fields that matter. Only they are cached, and only a change
// to them wakes the observer.
func ExampleList() {
	ctx, _ := fake.With(context.Background())
	put(ctx, "day", map[string]any{"colour": "white"})
	put(ctx, "night", map[string]any{"colour": "black"})

	type theme struct {
		Data struct {
			Colour string `json:"colour"`
		} `json:"data"`
	}
	err := tracker.New(ctx, ignore).Observe(ctx, web, func(ctx context.Context) error {
		themes, err := tracker.List[theme](ctx, tracker.Reference{
			APIVersion: "v1", Kind: "ConfigMap",
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}},
		})
		for _, t := range themes {
			fmt.Println(t.Data.Colour)
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// white
	// black
	// <nil>
}

// To set a condition from the error, see the package conditions.
func ExampleReason() {
	ctx, cluster := fake.With(context.Background())
	cluster.Revoke(secrets, "shop")
	fmt.Println(tracker.Reason(tracker.New(ctx, ignore).Observe(ctx, web, func(ctx context.Context) error {
		_, err := tracker.Get[settings](ctx, secret("token"))
		return err
	})))
	// Output: Forbidden
}

func ExampleWithNamespaces() {
	ctx, _ := fake.With(context.Background())
	t := tracker.New(ctx, ignore, tracker.WithNamespaces("shop-system"))
	_ = t.Observe(ctx, web, func(ctx context.Context) error {
		for _, namespace := range []string{"shop", "shop-system", "bank"} {
			_, err := tracker.Get[settings](ctx, tracker.Reference{APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: "settings"})
			fmt.Println(namespace, tracker.Reason(err))
		}
		return nil
	})
	// Output:
	// shop NotFound
	// shop-system NotFound
	// bank Refused
}

func ExampleWithPolicy() {
	ctx, _ := fake.With(context.Background())
	t := tracker.New(ctx, ignore, tracker.WithPolicy(func(r tracker.Request) error {
		if r.Kind.Group == "" && r.Kind.Kind == "Secret" {
			return errors.New("tenants may not read Secrets")
		}
		return nil
	}))
	fmt.Println(t.Observe(ctx, web, func(ctx context.Context) error { return tracker.Track(ctx, secret("token")) }))
	// Output: reference to Secret refused: tenants may not read Secrets
}

// A read waits for an answer that is on its way, but not for ever.
func ExampleWithWait() {
	ctx, cluster := fake.With(context.Background())
	cluster.Hold(secrets)
	t := tracker.New(ctx, ignore, tracker.WithWait(200*time.Millisecond))
	fmt.Println(tracker.Reason(t.Observe(ctx, web, func(ctx context.Context) error {
		_, err := tracker.Get[settings](ctx, secret("token"))
		return err
	})))
	// Output: Pending
}
