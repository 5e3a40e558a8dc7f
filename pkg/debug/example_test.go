package debug_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/pkg/debug"
	"github.com/duckwatch/duckwatch/pkg/duck"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

func ExampleNewHandler() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	ctx, _ = duckfake.With(ctx)                          // sharedmain provides the real factory
	t := tracker.New(ctx, func(types.NamespacedName) {}) // reconciler.Attach returns one
	_ = t.Observe(ctx, types.NamespacedName{Namespace: "shop", Name: "web"}, func(ctx context.Context) error {
		return tracker.Track(ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Name: "orders"})
	})

	factory, err := duck.GetInformerFactory(ctx)
	if err != nil {
		log.Panic(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/duckwatch", debug.NewHandler(factory, map[string]*tracker.Tracker{"foo": t}))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/duckwatch?observer=shop/web&format=json", nil))
	var answer struct {
		References struct{ Items []tracker.ReferenceStatus }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		log.Panic(err)
	}
	for _, reference := range answer.References.Items {
		fmt.Println(reference.Kind, reference.Namespace, reference.Name, reference.Shape)
	}
	// Output: Service shop orders metadata
}
