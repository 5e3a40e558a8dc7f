package apply

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	validate "k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
)

// This file checks the children of a call, before anything is written.

const (
	// MaxChildren is the most that one set may have.
	MaxChildren = 1000
	// maxProblems is how many children an error goes into.
	maxProblems = 10
)

// admit adds the children to the set, or none of them.
func (c *call) admit(children []Object) ([]*entry, error) {
	if total := len(c.entries) + len(children); total > MaxChildren {
		return nil, failure.New(failure.Refused, "set %s has %d children, and the limit is %d; split it", c.name, total, MaxChildren)
	}
	if c.closedBy != "" {
		return nil, fmt.Errorf("set %s: %s has been called in this pass, and has pruned what was not applied before it; call it last", c.name, c.closedBy)
	}
	if _, err := c.inventory(); err != nil {
		return nil, err
	}
	if err := c.requireParent(); err != nil {
		return nil, err
	}
	var entries []*entry
	var problems []error
	for n, o := range children {
		if e, err := c.newEntry(o); err == nil {
			entries = append(entries, e)
		} else if len(problems) < maxProblems {
			problems = append(problems, failure.New(invalidChild, "cannot apply child %d of %d%s: %v", n+1, len(children), describe(o), err))
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	byKey, resources := map[key]*entry{}, map[schema.GroupVersionKind]lookup{}
	for _, e := range entries {
		err := c.locate(e, entries, resources)
		if err == nil && (byKey[e.key] != nil || c.byKey[e.key] != nil) {
			err = failure.New(invalidChild, "cannot apply %s: the set has it twice", e.key)
		}
		if byKey[e.key] = e; err != nil {
			if problems = append(problems, err); len(problems) == maxProblems {
				break
			}
		}
	}
	if len(problems) > 0 {
		return nil, joinDistinct(problems)
	}
	for _, e := range entries {
		e.finish(c.identity)
		e.remembered = c.past.children[e.key]
		e.status = source.ChildStatus{APIVersion: e.gvk().GroupVersion().String(), Kind: e.kind.Kind, Namespace: e.namespace, Name: e.name, Action: source.Unchanged}
		c.entries, c.byKey[e.key] = append(c.entries, e), e
	}
	return entries, nil
}

// describe says what can be told of a child that may be malformed.
func describe(o Object) string {
	if isNil(o) {
		return ""
	}
	kind := cmp.Or(o.GetObjectKind().GroupVersionKind().Kind, fmt.Sprintf("%T", o))
	return fmt.Sprintf(" (%.100s %.300q)", kind, o.GetName())
}

func (c *call) newEntry(o Object) (*entry, error) {
	if isNil(o) {
		return nil, errors.New("it is nil")
	}
	if slices.ContainsFunc(c.entries, func(e *entry) bool { return e.object == o }) {
		return nil, errors.New("the set has it twice; Sync keeps what an earlier Apply of the pass was given")
	}
	d, err := declare(c.identity, o, c.scheme)
	switch {
	case err != nil:
		return nil, err
	case d.name == "":
		return nil, errors.New("it has no metadata.name; a set knows its children by name, so generateName will not do")
	case len(d.name) > source.MaxName || len(validate.IsPathSegmentName(d.name)) > 0:
		return nil, errors.New("no object can have that name")
	case d.namespace != "" && !source.IsDNSLabel(d.namespace):
		return nil, fmt.Errorf("no namespace can have the name %.100q", d.namespace)
	case len(d.kind.Kind) > source.MaxKind || len(d.kind.Group) > source.MaxKind || len(d.version) > source.MaxKind:
		return nil, fmt.Errorf("its kind or its apiVersion is longer than %d bytes", source.MaxKind)
	}
	return &entry{declared: d, object: o}, nil
}

// A lookup is the outcome of resolving one kind.
type lookup struct {
	resource kinds.Resource
	err      error
}

func (c *call) resolve(kind schema.GroupVersionKind) lookup {
	mapping, err := c.connection.RESTMapping(c.ctx, kind)
	if err != nil {
		return lookup{err: err}
	}
	return lookup{resource: kinds.Resource{
		GroupVersionResource: mapping.Resource, Kind: kind.Kind, Namespaced: mapping.Scope.Name() == meta.RESTScopeNameNamespace, Cluster: c.cluster(),
	}}
}

// locate finds a child's resource and namespace, and checks that the set may go there.
func (c *call) locate(e *entry, given []*entry, resources map[schema.GroupVersionKind]lookup) error {
	found, asked := resources[e.gvk()]
	if !asked {
		found = c.resolve(e.gvk())
		resources[e.gvk()] = found
	}
	e.resource = found.resource
	namespaced := e.resource.Namespaced
	for _, list := range [][]*entry{c.entries, given} {
		if n := slices.IndexFunc(list, func(other *entry) bool { return other.defines(e.gvk()) }); n >= 0 {
			e.definition = list[n]
		}
	}
	switch {
	case failure.ReasonOf(found.err) == failure.UnknownKind && e.definition != nil:
		scope, _, _ := unstructured.NestedString(e.definition.content, "spec", "scope")
		namespaced = scope != "Cluster"
	case found.err != nil:
		// The namespace counts for nothing, since the wake is for the kind.
		subscription, err := c.pass.Depend(c.queryOf(e.gvk(), cmp.Or(c.parent.namespace, e.namespace, "default")), noPreparation)
		if err != nil {
			return err
		}
		if subscription.Err() == nil {
			return c.later(found.err)
		}
		return failure.Tracked(found.err)
	}
	if e.namespace = cmp.Or(e.namespace, c.parent.namespace); !namespaced {
		e.namespace = ""
	} else if e.namespace == "" {
		return failure.New(invalidChild, "cannot apply %s: its kind is namespaced, and neither it nor its parent has a namespace", e.key)
	}
	if e.namespace != c.parent.namespace && c.parent.namespace != "" && c.used == (source.Target{}) && !c.options.Anywhere {
		return failure.New(failure.Refused, "cannot apply %s: a set stays in its parent's namespace, %s; apply as a tenant with duck.WithImpersonation "+
			"or duck.WithCluster, or give the set apply.Anywhere()", e.key, c.parent.namespace)
	}
	if !c.pass.HasPolicy() {
		return nil
	}
	return failure.Tracked(c.pass.Judge(c.ctx, source.Query{Kind: e.gvk(), Namespace: e.namespace, Name: e.name, OfHost: true}, noPreparation))
}

// defines reports whether the child is a CustomResourceDefinition that serves a kind.
func (d *declared) defines(kind schema.GroupVersionKind) bool {
	if d.kind != definitionKind || d.defined() != kind.GroupKind() {
		return false
	}
	found, _, _ := unstructured.NestedFieldNoCopy(d.content, "spec", "versions")
	versions, _ := found.([]any)
	return slices.ContainsFunc(versions, func(each any) bool {
		version, _ := each.(content)
		return version["name"] == kind.Version && version["served"] == true
	})
}

// defined returns the kind of a CustomResourceDefinition.
func (d *declared) defined() schema.GroupKind {
	group, _, _ := unstructured.NestedString(d.content, "spec", "group")
	kind, _, _ := unstructured.NestedString(d.content, "spec", "names", "kind")
	return schema.GroupKind{Group: group, Kind: kind}
}
