package memory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// A Kind is one served version of a kind.
type Kind struct {
	schema.GroupVersionKind
	Resource      string
	ClusterScoped bool
}

// A kind is what discovery would say of one group and kind.
type kind struct {
	schema.GroupKind
	versions      []string // the preferred one first
	resource      string
	clusterScoped bool
	// declared is false while the resource and scope are inferred from what
	// the client holds.
	declared bool
}

func guessResource(gvk schema.GroupVersionKind) string {
	plural, _ := meta.UnsafeGuessKindToResource(gvk)
	return plural.Resource
}

// Install serves a version of a kind.
func (s *Source) Install(k Kind) {
	s.change(func() {
		s.removed.Delete(k.GroupKind())
		s.serve(k, true)
	})
}

// Remove stops serving a kind and deletes its objects, as deleting a CRD does.
// The client's contents do not bring it back.
func (s *Source) Remove(gk schema.GroupKind) {
	s.change(func() {
		s.discover(gk.WithVersion(""))
		if k := s.kinds[gk]; k != nil {
			for _, v := range k.versions {
				gvr := schema.GroupVersionResource{Group: gk.Group, Version: v, Resource: k.resource}
				for _, o := range s.store.list(gvr, gk.WithVersion(v)) {
					_ = s.store.tracker.Delete(gvr, o.GetNamespace(), o.GetName()) // it was just listed
				}
			}
		}
		delete(s.kinds, gk)
		s.removed.Insert(gk)
	})
}

// serve adds a version. What is declared wins over what is inferred, and any
// resource name over a guessed one. Like all below, it needs s.mu.
func (s *Source) serve(added Kind, declared bool) {
	gk := added.GroupKind()
	if s.removed.Has(gk) {
		return
	}
	guessed := guessResource(added.GroupVersionKind)
	k := s.kinds[gk]
	if k == nil {
		k = &kind{GroupKind: gk, resource: guessed}
		s.kinds[gk] = k
	}
	if added.Resource != "" && (declared || !k.declared && added.Resource != guessed) {
		k.resource = added.Resource
	}
	if declared {
		k.declared, k.clusterScoped = true, added.ClusterScoped
	}
	if !slices.Contains(k.versions, added.Version) {
		k.versions = append(k.versions, added.Version)
		slices.SortFunc(k.versions, func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
	}
}

// usualVersions are tried for a reference that names none.
var usualVersions = func() (versions []string) {
	for major := range 5 {
		versions = append(versions, fmt.Sprint("v", major))
		for minor := range 10 {
			versions = append(versions, fmt.Sprint("v", major, "alpha", minor), fmt.Sprint("v", major, "beta", minor))
		}
	}
	return versions
}()

// plurals returns the resources that a kind may have where client-go's guess is wrong.
func plurals(kind string) []string {
	singular := strings.ToLower(kind)
	return []string{singular + "s", singular + "es", singular}
}

// discoverResource looks for the kind of a resource. A kind of one word can be guessed back from
// its plural. Any other is known once a reference has named it.
func (s *Source) discoverResource(gvr schema.GroupVersionResource) {
	for plural, singular := range map[string]string{"s": "", "es": "", "ies": "y"} {
		if stem, ok := strings.CutSuffix(gvr.Resource, plural); ok && stem != "" {
			s.discover(gvr.GroupVersion().WithKind(strings.ToUpper(stem[:1]) + stem[1:] + singular))
		}
	}
	for _, k := range s.kinds {
		if !k.declared && k.Group == gvr.Group && k.resource != gvr.Resource && slices.Contains(plurals(k.Kind), gvr.Resource) {
			s.serve(Kind{GroupVersionKind: k.WithVersion(k.versions[0]), Resource: gvr.Resource}, false)
			s.learn()
			s.catalog = s.newCatalog()
		}
	}
}

// kindOf returns the kind of a resource, which has no name if it is not known.
func (s *Source) kindOf(gvr schema.GroupVersionResource) schema.GroupKind {
	s.discoverResource(gvr)
	for _, k := range s.kinds {
		if k.Group == gvr.Group && k.resource == gvr.Resource {
			return k.GroupKind
		}
	}
	return schema.GroupKind{Group: gvr.Group}
}

// discover serves the versions of a kind that the client was made with, through its scheme or
// its objects. A client cannot be asked for all its kinds, only whether it can list a given one.
// Of Kubernetes' own kinds, those that are not yet stable need an object.
func (s *Source) discover(wanted schema.GroupVersionKind) {
	if s.store.asked.Has(wanted) {
		return
	}
	s.store.asked.Insert(wanted)
	for _, version := range append(slices.Clip(usualVersions), wanted.Version) {
		gvk := wanted.GroupKind().WithVersion(version)
		gvr := gvk.GroupVersion().WithResource(guessResource(gvk))
		list, err := s.store.tracker.List(gvr, gvk, "")
		if err != nil || builtIn().groups.Has(gvk.Group) && meta.LenList(list) == 0 {
			continue
		}
		s.serve(Kind{GroupVersionKind: gvk}, false)
		for _, resource := range plurals(gvk.Kind) {
			if objects := s.store.list(gvk.GroupVersion().WithResource(resource), gvk); len(objects) > 0 && objects[0].GetKind() == gvk.Kind {
				s.serve(Kind{GroupVersionKind: gvk, Resource: resource}, false)
			}
		}
	}
	s.learn()
	s.catalog = s.newCatalog()
}

// learn files each object under its kind's resource, and takes the scope of an
// undeclared kind from its objects.
func (s *Source) learn() {
	for _, k := range s.kinds {
		for _, v := range k.versions {
			gvk := k.WithVersion(v)
			s.store.move(gvk, k.resource)
			if k.declared {
				continue
			}
			if objects := s.store.list(gvk.GroupVersion().WithResource(k.resource), gvk); len(objects) > 0 {
				k.clusterScoped = !slices.ContainsFunc(objects, hasNamespace)
			}
		}
	}
}

func (s *Source) newCatalog() *kinds.Catalog {
	var entries []kinds.Entry
	for _, k := range s.kinds {
		for _, v := range k.versions {
			entries = append(entries, kinds.Entry{Resource: kinds.Resource{
				GroupVersionResource: schema.GroupVersionResource{Group: k.Group, Version: v, Resource: k.resource},
				Kind:                 k.Kind, Namespaced: !k.clusterScoped, Watchable: true, Cluster: s.name,
			}})
		}
	}
	// Stable, so that each kind's preferred version stays first.
	slices.SortStableFunc(entries, func(a, b kinds.Entry) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind))
	})
	return kinds.NewCatalog(entries, nil)
}

func hasNamespace(o *unstructured.Unstructured) bool { return o.GetNamespace() != "" }
