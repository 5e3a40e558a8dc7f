package informers_test

import (
	"hash/crc32"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A setup is how both managers of a pair are configured.
type setup struct {
	name    string
	options cache.Options
	// views have informers. A controller is For the first, Owns the second and Watches the rest.
	views []view
	// early has handlers and an index added before the start. Otherwise the controller is
	// the first to ask for each informer.
	early bool
	// shared holds the kinds whose reads are never copied.
	shared []*kind
}

func setups(w *writer) []setup {
	a, b := w.namespaces[0], w.namespaces[1]
	notGreen, err := labels.Parse(colourLabel + " in (red, blue)")
	must(w.t, err)
	return []setup{{
		name: "defaults",
		views: []view{
			widgets.as(typed), secrets.as(typed), configMaps.as(untyped), pods.as(typed), gadgets.as(untyped),
			secrets.as(metadata), widgets.as(metadata), pods.as(untyped),
		},
	}, {
		name: "selectors and transforms", early: true,
		views: []view{widgets.as(typed), secrets.as(typed), configMaps.as(typed), pods.as(typed), gadgets.as(untyped), configMaps.as(metadata)},
		options: cache.Options{
			DefaultTransform: markBeyondEncoding,
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Secret{}:    {Field: fields.OneTermEqualSelector("type", string(corev1.SecretTypeOpaque)), Transform: trim},
				&corev1.ConfigMap{}: {Label: notGreen},
				&corev1.Pod{}:       {Field: fields.OneTermNotEqualSelector("status.phase", string(corev1.PodRunning)), Label: notGreen},
			},
		},
	}, {
		name: "several namespaces", early: true, shared: []*kind{pods},
		views: []view{widgets.as(untyped), secrets.as(typed), configMaps.as(typed), pods.as(typed), gadgets.as(metadata)},
		options: cache.Options{
			DefaultNamespaces: map[string]cache.Config{a: {}, b: {LabelSelector: notGreen, Transform: trim}},
			ByObject: map[client.Object]cache.ByObject{
				&corev1.ConfigMap{}: {Namespaces: map[string]cache.Config{a: {Transform: cache.TransformStripManagedFields()}, cache.AllNamespaces: {}}},
				&corev1.Pod{}:       {UnsafeDisableDeepCopy: new(true)},
			},
		},
	}}
}

// trim changes metadata, labels and data. Like any transform, it may be applied twice.
func trim(item any) (any, error) {
	o := item.(client.Object)
	o.SetManagedFields(nil)
	o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{trimmedLabel: "yes"}))
	if secret, ok := o.(*corev1.Secret); ok {
		delete(secret.Data, "scratch")
		secret.Data["length"] = []byte(strconv.Itoa(len(secret.Data["value"])))
	}
	return o, nil
}

const trimmedLabel = "trimmed"

// markBeyondEncoding gives blue objects something that is lost when they are encoded and
// decoded. The others of their kind come back equal.
func markBeyondEncoding(item any) (any, error) {
	object := item.(client.Object)
	if object.GetLabels()[colourLabel] != "blue" {
		return object, nil
	}
	switch o := object.(type) {
	case *Widget:
		o.Note = "about " + o.Value
	case *unstructured.Unstructured:
		o.Object["weight"] = float64(2) // JSON gives an integer back
	default:
		if number(o.GetLabels()[shelfLabel])%2 == 0 {
			o.SetCreationTimestamp(metav1.NewTime(o.GetCreationTimestamp().Truncate(time.Second).Add(123)))
		} else if o.GetAnnotations() == nil {
			o.SetAnnotations(map[string]string{})
		}
	}
	return object, nil
}

const byColour, byContent = "byColour", "byContent"

var indexes = map[string]client.IndexerFunc{
	// It gives an object no value, one, or two.
	byColour: func(o client.Object) []string {
		return map[string][]string{"red": {"red"}, "blue": {"blue", "cold"}}[o.GetLabels()[colourLabel]]
	},
	// It needs the data of a dropped object.
	byContent: func(o client.Object) []string {
		return []string{strconv.Itoa(int(crc32.ChecksumIEEE(contentOf(o)) % 2))}
	},
}
