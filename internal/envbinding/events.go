package envbinding

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"knative.dev/pkg/controller"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// A summary is enough of some values to tell them from others.
type summary struct {
	data    map[string]digest
	secrets []v1alpha1.SecretKey
}

// difference returns the variables that were added, removed or changed.
func (p *pass) difference(before, after summary) sets.Set[string] {
	changed := sets.New[string]()
	for _, pair := range [][2]summary{{before, after}, {after, before}} {
		for key, value := range pair[0].data {
			if other, ok := pair[1].data[key]; !ok || other != value {
				changed.Insert(variableOf(p.binding.Spec, key))
			}
		}
		for _, key := range pair[0].secrets {
			if !slices.Contains(pair[1].secrets, key) {
				changed.Insert(key.Variable)
			}
		}
	}
	return changed.Delete("")
}

// noteRoll takes a workload as it was before it was given a ConfigMap.
func (p *pass) noteRoll(w *workload, configMap *published) {
	var before summary
	for _, name := range w.configMaps(p.names) {
		if old := p.kept[name]; old != nil {
			before = summary{old.Data, p.stored.Status.SecretKeys}
		}
	}
	p.rolled = append(p.rolled, w.Metadata.Name)
	p.changed = p.changed.Union(p.difference(before, summary{configMap.Data, p.binding.Status.SecretKeys}))
}

// announceRoll emits one event for all subjects, since an object's events are rationed.
func (p *pass) announceRoll(ctx context.Context) {
	if len(p.rolled) == 0 {
		return
	}
	what := "the values are the same, and only their entries changed"
	if len(p.changed) > 0 {
		what = "new values of " + someOf(sets.List(p.changed), 20)
	}
	controller.GetEventRecorder(ctx).Eventf(p.binding, corev1.EventTypeNormal, "Rolled", "Rolled %s %s: %s", p.selection.kind.Kind, someOf(p.rolled, 5), what)
}

func someOf(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
