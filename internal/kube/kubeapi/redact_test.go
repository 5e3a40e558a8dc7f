package kubeapi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// errorsOf makes every sort of request to a server that gives one raw answer.
func errorsOf(t *testing.T, cluster, answer string) (texts []string) {
	client := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack() // HTTP/1 allows it
		_, _ = fmt.Fprint(conn, answer)
		_ = conn.Close()
	})
	client.Cluster = cluster
	_, err := client.Discover(t.Context(), nil)
	texts = append(texts, fmt.Sprint(err))
	for _, c := range []*Client{client, client.As(rest.ImpersonationConfig{UserName: "bob"})} {
		getErr := c.Get(t.Context(), Target{Resource: widgets, Scope: kinds.Scope{Name: "x"}}, ignore)
		_, listErr := c.List(t.Context(), Target{Resource: widgets}, ListOptions{}, ignore)
		_, _, rulesErr := c.NamesAllowed(t.Context(), schema.GroupResource{}, "shop")
		stream, watchErr := c.Watch(t.Context(), Target{Resource: widgets}, WatchOptions{})
		if watchErr == nil {
			_, watchErr = stream.Next()
			_ = stream.Close()
		}
		texts = append(texts, fmt.Sprint(getErr), fmt.Sprint(listErr), fmt.Sprint(rulesErr), fmt.Sprint(watchErr))
	}
	forwarded, err := dynamic.NewForConfigAndClient(&rest.Config{Host: client.base.String()}, &http.Client{Transport: client})
	if err == nil {
		_, err = forwarded.Resource(widgets.GroupVersionResource).Patch(t.Context(), "x", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	}
	return append(texts, fmt.Sprint(err))
}

func TestAnotherClustersAnswerIsQuotedOnlyIfItIsAStatus(t *testing.T) {
	const ok, failed = "HTTP/1.0 200 OK\r\n\r\n", "HTTP/1.0 500 Internal Server Error\r\n\r\n"
	for name, answer := range map[string]string{
		"a page":            failed + "sesame",
		"other JSON":        failed + `{"message": "sesame"}`,
		"a status line":     "HTTP/1.0 500 sesame\r\n\r\n",
		"a header":          "HTTP/1.0 200 OK\r\nsesame\r\n\r\n",
		"another protocol":  "sesame\r\n",
		"another kind":      ok + `{"kind": "sesame"}`,
		"an unknown event":  ok + `{"type": "sesame", "object": {}}`,
		"a malformed value": ok + `{"metadata": {"creationTimestamp": "sesame"}, "sesame": {"a": ?}}`,
		"a malformed time":  ok + `{"metadata": {"creationTimestamp": "sesame"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, text := range errorsOf(t, "edge", answer) {
					if strings.Contains(text, "sesame") {
						t.Errorf("it is quoted: %s", text)
					}
				}
			})
		})
	}
	for cluster, answer := range map[string]string{"edge": failed + `{"kind": "Status", "message": "sesame"}`, "": failed + "sesame"} {
		synctest.Test(t, func(t *testing.T) {
			for _, text := range errorsOf(t, cluster, answer) {
				if !strings.Contains(text, "sesame") {
					t.Errorf("the cause from cluster %q is not quoted: %s", cluster, text)
				}
			}
		})
	}
}
