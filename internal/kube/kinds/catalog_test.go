package kinds

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/failure"
)

func TestResolveFindsTheResourceOrSaysWhatWasMeant(t *testing.T) {
	entry := func(group, version, kind, plural string, aliases ...string) Entry {
		return Entry{Resource{GroupVersionResource: schema.GroupVersionResource{Group: group, Version: version, Resource: plural}, Kind: kind}, aliases}
	}
	catalog := NewCatalog([]Entry{
		entry("", "v1", "Service", "services", "svc"),
		entry("apps", "v1", "Deployment", "deployments", "deploy"),
		entry("net.example.com", "v2", "Gateway", "gateways"),
		entry("net.example.com", "v1", "Gateway", "gateways"),
		entry("run.example.com", "v1", "Service", "services"),
	}, map[schema.GroupVersion]string{{Group: "run.example.com", Version: "v2"}: "no endpoints"})

	for _, c := range []struct{ group, version, kind, want string }{
		{"net.example.com", "", "Gateway", "v2 gateways"},
		{"net.example.com", "v1", "Gateway", "v1 gateways"},
		{"run.example.com", "v1", "Service", "v1 services"},
		{"net.example.com", "v3", "Gateway", `UnknownKind: unknown kind "Gateway" in net.example.com/v3; the versions served are v2, v1`},
		{"apps", "v1", "deployments", `UnknownKind: unknown kind "deployments" in apps/v1; did you mean "Deployment"?`},
		{"apps", "", "deploy", `UnknownKind: unknown kind "deploy" in group apps; did you mean "Deployment"?`},
		{"", "v1", "Deployment", `UnknownKind: unknown kind "Deployment" in v1; did you mean "Deployment" in apps/v1?`},
		{"apps", "v1", "SVC", `UnknownKind: unknown kind "SVC" in apps/v1; did you mean "Service" in v1?`},
		{"", "", "Zebra", `UnknownKind: unknown kind "Zebra" in the core group; install its CustomResourceDefinition, or correct the reference`},
		{"run.example.com", "v2", "Service", `Unavailable: cannot look up kind "Service": discovery of run.example.com/v2 is failing: no endpoints`},
		{"run.example.com", "", "Job", `Unavailable: cannot look up kind "Job": discovery of run.example.com/v2 is failing: no endpoints`},
	} {
		resource, err := catalog.Resolve(schema.GroupVersionKind{Group: c.group, Version: c.version, Kind: c.kind})
		got := resource.Version + " " + resource.Resource
		if err != nil {
			got = string(failure.ReasonOf(err)) + ": " + err.Error()
		}
		if got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}
