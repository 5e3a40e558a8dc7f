package duck_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/duckwatch/duckwatch/pkg/duck"
)

func ExampleTransform() {
	type placement struct {
		metav1.ObjectMeta
		Node string
	}
	// Pass this to an informer's SetTransform.
	transform := duck.Transform(func(pod *corev1.Pod) (*placement, error) {
		return &placement{Node: pod.Spec.NodeName}, nil
	})

	// A streaming informer applies it twice.
	once, _ := transform(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.PodSpec{NodeName: "node-1"}})
	twice, err := transform(once)
	if p, ok := twice.(*placement); ok {
		fmt.Println(p.Name, p.Node, err)
	}
	// Output: web node-1 <nil>
}
