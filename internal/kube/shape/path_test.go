package shape

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"

	"github.com/duckwatch/duckwatch/internal/failure"
)

var specimen = widget("7", `"spec":{"n":3,"big":9007199254740993,"f":1.5,"on":false,"empty":"","none":null,"a.b":"dotted",`+
	`"list":["x","y","z"],"map":{"d":4,"b":2,"c":3,"a":1},"grid":[[],[1,2],[3]],"mixed":[1,"s",null,{"k":"s"},{"k":2},{"k":2.5}]},`+
	`"status":{"conditions":[{"type":"Ready","status":"True","n":1,"ok":true},{"type":"Synced","status":"False","n":2,"why":"x"}]}`)

var matchTests = []struct {
	path string
	want any // nil for no match
	// departs marks where client-go's evaluator gives up, or is not repeatable.
	departs bool
}{
	{path: ".spec.n", want: int64(3)},
	{path: ".spec.big", want: int64(9007199254740993)},
	{path: ".spec.f", want: 1.5},
	{path: ".spec.on", want: false},
	{path: ".spec.empty", want: ""},
	{path: `.spec.a\.b`, want: "dotted"},
	{path: ".spec['n']", want: int64(3)},
	{path: ".spec['n','f']", want: []any{int64(3), 1.5}},
	{path: ".metadata.name", want: "w"},
	{path: ".metadata.labels.app", want: "web"},
	{path: ".spec.list", want: []any{"x", "y", "z"}},
	{path: ".spec.list[*]", want: []any{"x", "y", "z"}},
	{path: ".spec.list[1]", want: "y"},
	{path: ".spec.list[-1]", want: "z"},
	{path: ".spec.list[-2:]", want: []any{"y", "z"}},
	{path: ".spec.list[:-1]", want: []any{"x", "y"}},
	{path: ".spec.list[::2]", want: []any{"x", "z"}},
	{path: ".spec.list[2,0]", want: []any{"z", "x"}},
	{path: `.status.conditions[?(@.type=="Ready")].status`, want: "True"},
	{path: `.status.conditions[?(@.type != 'Ready')].status`, want: "False"},
	{path: ".status.conditions[?(@.n>1)].type", want: "Synced"},
	{path: ".status.conditions[?(@.n<2)].type", want: "Ready"},
	{path: ".status.conditions[?(@.n<=2)].type", want: []any{"Ready", "Synced"}},
	{path: ".status.conditions[?(@.n>=2)].type", want: "Synced"},
	{path: ".status.conditions[?(@.ok==true)].type", want: "Ready"},
	{path: ".status.conditions[?(@.why)].type", want: "Synced"},
	{path: `.spec.list[?(@=="y")]`, want: "y"},
	{path: ".spec.none"},
	{path: ".spec.N"},
	{path: ".spec.n.deeper"},
	{path: ".spec.n[0]"},
	{path: ".spec.list[3]"},
	{path: ".spec.list[-4]"},
	{path: ".spec.list[9223372036854775807]"},
	{path: `.status.conditions[?(@.type=="Gone")].status`},
	{path: ".spec.list[1::9223372036854775807]", want: "y"},
	{path: ".spec.map.*", want: []any{int64(1), int64(2), int64(3), int64(4)}, departs: true},
	{path: ".spec.list[1:9]", want: []any{"y", "z"}, departs: true},
	{path: ".spec.grid[*][0]", want: []any{int64(1), int64(3)}, departs: true},
	{path: ".spec.mixed[?(@.k>2)].k", want: 2.5, departs: true},
	{path: ".metadata.name.*", departs: true},
}

var invalidPaths = []string{
	"", " ", ".", "$", "{}", ".status.", "..name", ".a..b", ".a[", `.a["x]`, ".a[::0]", ".a}", ".a}text{.b", ".a}{.b",
	".a range", ".a end", `.a "text"`, ".a 1", ".a\nb", `.a[?(@.b="c")]`, ".a[?(@.b==c)]", ".a[?(@..b)]", ".a[?(range)]",
	"." + strings.Repeat("a", maxPathLength),
}

func TestAFieldPathGivesItsMatches(t *testing.T) {
	for _, test := range matchTests {
		o := decode(t, must(Field(test.path)), specimen)
		if !reflect.DeepEqual(o.Value, test.want) {
			t.Errorf("%s = %#v, %v, want %#v", test.path, o.Value, o.Err, test.want)
		}
		if test.want == nil && (!errors.Is(o.Err, failure.ErrFieldMissing) || o.Err.Error() != `Widget "shop/w" has no value at `+test.path) {
			t.Errorf("%s: got error %v", test.path, o.Err)
		}
	}
}

func TestFieldPathsMeanWhatPrinterColumnsDo(t *testing.T) {
	var whole map[string]any
	must(0, kjson.Unmarshal([]byte(specimen), &whole))
	for _, test := range matchTests {
		if test.departs {
			continue
		}
		column := jsonpath.New("").AllowMissingKeys(true)
		must(0, column.Parse("{"+test.path+"}"))
		var matches []any
		if results, err := column.FindResults(whole); err == nil {
			for _, result := range results[0] {
				matches = append(matches, result.Interface())
			}
		}
		var want any
		if len(matches) == 1 {
			want = matches[0]
		} else if len(matches) > 1 {
			want = matches
		}
		if got := decode(t, must(Field(test.path)), specimen).Value; !reflect.DeepEqual(got, want) {
			t.Errorf("%s = %#v, and client-go finds %#v", test.path, got, want)
		}
	}
}

func TestABadFieldPathIsAnInvalidReference(t *testing.T) {
	for _, path := range invalidPaths {
		if _, err := Field(path); !errors.Is(err, failure.ErrInvalidReference) || !strings.Contains(err.Error(), "field path") || len(err.Error()) > 250 {
			t.Errorf("Field(%.50q) = %v", path, err)
		}
	}
}

func TestAnExplosivePathFailsInsteadOfHanging(t *testing.T) {
	const depth = 50
	nested := widget("1", `"a":`+strings.Repeat("[", depth)+"1"+strings.Repeat("]", depth))
	if o := decode(t, must(Field(".a"+strings.Repeat("[0,0,0,0]", depth))), nested); !errors.Is(o.Err, failure.ErrMisfit) {
		t.Errorf("got %v", o.Err)
	}
	if o := decode(t, must(Field(".a"+strings.Repeat("[*]", depth))), nested); o.Value != int64(1) {
		t.Errorf("a plain path over the same object gave %v, %v", o.Value, o.Err)
	}
}

// FuzzFieldPath checks that skipping what a path does not name changes no answer.
func FuzzFieldPath(f *testing.F) {
	for _, test := range matchTests {
		f.Add(test.path)
	}
	for _, path := range slices.Concat(invalidPaths, slices.Concat(slices.Collect(maps.Values(spellings))...)) {
		f.Add(path)
	}
	var whole map[string]any
	must(0, kjson.Unmarshal([]byte(strings.Replace(specimen, `,"managedFields":[{"manager":"kubectl"}]`, "", 1)), &whole))
	f.Fuzz(func(t *testing.T, path string) {
		s, err := Field(path)
		if err != nil {
			if !errors.Is(err, failure.ErrInvalidReference) {
				t.Fatalf("Field(%q) = %v", path, err)
			}
			return
		}
		got := decode(t, s, specimen)
		if (got.Value == nil) == (got.Err == nil) || !s.Same(got, decode(t, s, strings.Replace(specimen, `"7"`, `"8"`, 1))) {
			t.Fatalf("%q gives %#v, %v, or is not repeatable", path, got.Value, got.Err)
		}
		want, _ := projection{s.plan(), s, widgetKind.Kind}.match(whole, len(specimen), got)
		if !errors.Is(got.Err, failure.ErrMisfit) && !reflect.DeepEqual(got.Value, want) {
			t.Fatalf("%q = %#v, but %#v on the whole object", path, got.Value, want)
		}
	})
}
