package main

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// placement is the shape that the cost works read.
type placement struct {
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
}

// A layout says which pod each reference names.
type layout string

const (
	packed layout = "packed" // a namespace is used up before the next
	spread layout = "spread" // each names a pod of the next namespace
)

func (l layout) pod(pods, reference int) int {
	if l == spread {
		return reference
	}
	perNamespace := pods / namespaces
	return reference%perNamespace*namespaces + reference/perNamespace
}

const (
	// mostNameWatches keeps the curve short: watches start at 50 a second.
	mostNameWatches = 1000
	// watchBound is the most watches that one kind and shape may hold.
	watchBound = 100
)

func costName(references int, l layout) string { return fmt.Sprintf("%s-%d", l, references) }

// costWork starts a controller whose observers each read one pod, with the
// ladder free and with it cut short.
func costWork(pods, references int, l layout) work {
	read := func(options ...duck.Option) func(*trial) string {
		return func(t *trial) string {
			keys, index := make([]types.NamespacedName, references), map[types.NamespacedName]int{}
			for i := range keys {
				keys[i] = keyOf(l.pod(pods, i))
				index[keys[i]] = i
			}
			nodes := make([]string, references)
			t.meter(func() any {
				controller := t.newLoop(options...)
				t.figures[passes] = float64(controller.start(t.ctx, keys, func(ctx context.Context, key types.NamespacedName) (bool, error) {
					pod, err := tracker.Get[placement](ctx, reference(podKind, key))
					if err == nil {
						nodes[index[key]] = pod.Spec.NodeName
					}
					return true, err
				})())
				return controller
			})
			if len(options) == 0 && t.figures[watches] > watchBound {
				check(fmt.Errorf("%v watches were open at once, and the bound is %d", t.figures[watches], watchBound))
			}
			return lines(references, func(i int) string { return keys[i].Name + nodes[i] })
		}
	}
	w := work{
		name: costName(references, l), group: "cost", pods: pods,
		want: func() string {
			return lines(references, func(i int) string { return keyOf(l.pod(pods, i)).Name + nodeOf(l.pod(pods, i)) })
		},
	}
	if references <= mostNameWatches {
		w.contenders = append(w.contenders, contender{byName, read(duck.WithWidestScope(duck.ScopeName))})
	}
	w.contenders = append(w.contenders, contender{byNS, read(duck.WithWidestScope(duck.ScopeNamespace))}, contender{ours, read()})
	return w
}

// startWork spreads as many observers as half the pods over every namespace.
func startWork(pods int) work {
	w := costWork(pods, pods/2, spread)
	w.name, w.group, w.contenders = "start", "start", w.contenders[len(w.contenders)-1:]
	return w
}

// rungWork prices one wide watch, which covers every stride'th pod.
func rungWork(name string, pods int, namespace string, stride int) work {
	return work{
		name: name, group: "cost", pods: pods,
		want:       func() string { return lines(pods/stride, func(i int) string { return nodeOf(i * stride) }) },
		contenders: []contender{{ours, listAs(selectAll(podKind, namespace), func(p *placement) string { return p.Spec.NodeName })}},
	}
}
