package kubeapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

func TestOnlyTheServersStatusAboutTheObjectSaysThatItIsAbsent(t *testing.T) {
	status := func(code int, group, resource, name string) string {
		return fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","message":"not found","reason":"NotFound","code":%d,`+
			`"details":{"group":%q,"kind":%q,"name":%q}}`, code, group, resource, name)
	}
	for _, c := range []struct {
		resource string
		code     int
		body     string
		want     bool
	}{
		{"secrets", 404, status(404, "", "secrets", "one"), true},
		{"widgets.example.com", 404, status(404, "example.com", "widgets", "one"), true},
		{"replicationcontrollers", 404, status(404, "", "replicationcontrollers/scale", "one"), true},
		{"pods.metrics.k8s.io", 404, status(404, "", "pods", "one"), true},
		{"pods.metrics.k8s.io", 404, status(404, "metrics.k8s.io", "podmetrics", "shop/one"), true},
		{"projects.project.openshift.io", 404, status(404, "", "namespaces", "one"), true},
		{"secrets", 404, "<html>Not Found</html>", false},
		{"secrets", 404, "404 page not found", false},
		{"secrets", 404, "", false},
		{"secrets", 404, `{"message":"no such route","details":{"kind":"secrets","name":"one"}}`, false},
		{"secrets", 404, status(404, "", "", ""), false},
		{"secrets", 404, status(404, "", "secrets", "two"), false},
		{"secrets", 404, status(404, "", "services", "one"), false},
		{"secrets", 404, status(404, "fleet.example.com", "clusters", "one"), false},
		{"widgets.example.com", 404, status(404, "", "services", "one"), false},
		{"clusters.cluster.x-k8s.io", 404, status(404, "fleet.example.com", "clusters", "one"), false},
		{"secrets", 410, status(410, "", "secrets", "one"), false},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if len(c.body) > 0 && c.body[0] == '{' {
				w.Header().Set("Content-Type", "application/json")
			}
			w.WriteHeader(c.code)
			_, _ = fmt.Fprint(w, c.body)
		}))
		config, resource := &rest.Config{Host: server.URL}, schema.ParseGroupResource(c.resource)
		ours, err := New(config, maxRetryAfter)
		if err != nil {
			t.Fatal(err)
		}
		target := Target{Resource: kinds.Resource{GroupVersionResource: resource.WithVersion("v1")}, Scope: kinds.Scope{Name: "one"}}
		for client, err := range map[string]error{
			"a Client":  ours.Get(t.Context(), target, ignore),
			"client-go": dynamic.NewForConfigOrDie(config).Resource(resource.WithVersion("v1")).Delete(t.Context(), "one", metav1.DeleteOptions{}),
		} {
			if got := Absent(fmt.Errorf("wrapped: %w", err), resource, "one"); got != c.want {
				t.Errorf("%s got %d %s for %s: Absent is %v", client, c.code, c.body, resource, got)
			}
		}
		ours.Close()
		server.Close()
	}
}
