// Package apipath reads the path of a request for objects, whatever a gateway puts before it.
package apipath

import (
	"iter"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Path is one way to read a URL's path.
type Path struct {
	// Prefix is what comes before the API's own /api or /apis.
	Prefix                       string
	Resource                     schema.GroupVersionResource
	Namespace, Name, Subresource string
}

// Readings yields the ways to read a path, from the shortest prefix on. A prefix, a namespace and a
// name may each have "api" or "apis" in them, so there can be several. The caller tells them
// apart by the resources that it knows.
func Readings(path string) iter.Seq[Path] {
	return func(yield func(Path) bool) {
		segments := strings.Split(strings.TrimSuffix(path, "/"), "/")
		for start, segment := range segments {
			if segment != "api" && segment != "apis" {
				continue
			}
			p, whole := read(segments[start+1:], segment == "apis")
			if p.Prefix = strings.Join(segments[:start], "/"); whole && !yield(p) {
				return
			}
		}
	}
}

// read reports whether the segments name a resource, with none left over.
func read(segments []string, grouped bool) (p Path, whole bool) {
	next := func() (segment string) {
		if len(segments) > 0 {
			segment, segments = segments[0], segments[1:]
		}
		return segment
	}
	if grouped {
		p.Resource.Group = next()
	}
	p.Resource.Version = next()
	// A Namespace's own subresources stand where the resources in it do.
	if len(segments) > 2 && segments[0] == "namespaces" && (grouped || segments[2] != "status" && segments[2] != "finalize") {
		p.Namespace, segments = segments[1], segments[2:]
	}
	p.Resource.Resource, p.Name, p.Subresource = next(), next(), next()
	return p, p.Resource.Resource != "" && len(segments) == 0
}
