package apply

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// entryOf takes the YAML of the fields. It is an apply for the set's manager, and an update for any other.
func entryOf(t *testing.T, manager, fields string) metav1.ManagedFieldsEntry {
	t.Helper()
	entry := metav1.ManagedFieldsEntry{Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{}}
	if entry.FieldsV1.SetRawBytes(toJSON(t, fields)); manager == shop.manager {
		entry.Operation = metav1.ManagedFieldsOperationApply
	}
	return entry
}

func TestDriftIsWhatHasLeftTheSetsEntry(t *testing.T) {
	const (
		tcp = `'k:{"port":53,"protocol":"TCP"}': {.: {}, "f:port": {}}`
		udp = `'k:{"port":53,"protocol":"UDP"}': {.: {}, "f:port": {}, "f:protocol": {}}`
	)
	for name, c := range map[string]struct {
		wanted, current, ours, others string
		lost                          []string
	}{
		"a value that a webhook has changed": {wanted: "a: 1", current: "a: 2", ours: `"f:a": {}`},
		"a field that another has added":     {wanted: "a: 1", current: "a: 1, b: 2", ours: `"f:a": {}`, others: `"f:b": {}`},
		"a field that another shares":        {wanted: "a: 1", current: "a: 1", ours: `"f:a": {}`, others: `"f:a": {}`},
		"what is in no entry":                {wanted: "kind: A, apiVersion: v1, metadata: {name: a, namespace: b}"},
		"empty values":                       {wanted: "a: [], b: {c: {}}, d: null"},
		"an atomic map":                      {wanted: "m: {a: 1}", current: "m: {a: 1}", ours: `"f:m": {}`},
		"an atomic list":                     {wanted: "l: [1]", current: "l: [1]", ours: `"f:l": {}`},
		"a key with a default":               {wanted: "l: [{port: 53}, {port: 53, protocol: UDP}]", ours: `"f:l": {` + tcp + ", " + udp + "}"},

		"a changed value":          {wanted: "a: 1, b: 1", current: "a: 2, b: 1", ours: `"f:b": {}`, others: `"f:a": {}`, lost: []string{".a"}},
		"a removed zero":           {wanted: "a: 0, b: false, c: ''", lost: []string{".a", ".b", ".c"}},
		"the only key, removed":    {wanted: "m: {a: 1}", current: "m: {}", ours: `"f:m": {}`, lost: []string{".m.a"}},
		"the only key, changed":    {wanted: "m: {a: 1}", current: "m: {a: 2}", ours: `"f:m": {}`, others: `"f:m": {"f:a": {}}`, lost: []string{".m.a"}},
		"a filled empty atom":      {wanted: "m: {}", current: "m: {a: 1}", others: `"f:m": {}`, lost: []string{".m"}},
		"a member of a set":        {wanted: "l: [a, b]", current: "l: [a]", ours: `"f:l": {'v:"a"': {}}`, lost: []string{".l"}},
		"the item with a default":  {wanted: "l: [{port: 53}, {port: 53, protocol: UDP}]", ours: `"f:l": {` + udp + "}", lost: []string{".l"}},
		"a field of an item":       {wanted: "l: [{port: 53, name: dns}]", ours: `"f:l": {` + tcp + "}", lost: []string{`.l[port=53,protocol="TCP"].name`}},
		"a value of another type":  {wanted: "m: {a: 1}, l: [1]", current: "m: [1], l: {a: 1}", others: `"f:m": {}, "f:l": {}`, lost: []string{".l", ".m.a"}},
		"an entry that is garbled": {wanted: "a: 1", current: "a: 1", ours: `"k:{": {}`, lost: []string{".a"}},
	} {
		m := &metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{entryOf(t, shop.manager, "{"+c.ours+"}"), entryOf(t, "rival", "{"+c.others+"}")}}
		var lost []string
		for _, path := range shop.ownershipOf(m).lost(parse(t, "{"+c.wanted+"}"), parse(t, "{"+c.current+"}")) {
			lost = append(lost, path.String())
		}
		expect(t, name, lost, c.lost)
	}
}

func TestAFightNamesOnlyTheManagersOfTheLostFields(t *testing.T) {
	m := &metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{
		entryOf(t, "bystander", `{"f:b": {}}`), entryOf(t, "rival", `{"f:a": {"f:deep": {}}}`), entryOf(t, shop.manager, `{"f:a": {"f:ours": {}}}`),
	}}
	expect(t, "managers", shop.managersOf(m, []fieldpath.Path{pathOf("a")}), []string{"rival"})
}
