package shape

import (
	"fmt"
	"reflect"
	"testing"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

func TestNoValueHidesTheMembersAfterIt(t *testing.T) {
	type picked struct {
		Spec struct {
			Kept any    `json:"kept"`
			Last string `json:"last"`
		} `json:"spec"`
	}
	for _, value := range []string{
		`""`, `"\\"`, `"\""`, `"\\\"}"`, `"a,]}"`, `"\u0022"`, `-1.5e3`, `null`, `true`, `[]`, `{}`,
		`[ "]" , { "}" : [ 1 , "\\" ] } ]`, "{\n\t\"last\" : \"no\"\r\n}",
	} {
		text := fmt.Sprintf(`{"other":%[1]s,"metadata":{"name":"w"},"spec": { "a\"b" : %[1]s , "k\u0065pt" : %[1]s , "last" : "yes" , "z" : %[1]s } }`, value)
		want := new(picked)
		must(0, kjson.Unmarshal([]byte(text), want))
		if got := decode(t, structOf[picked](), text); !reflect.DeepEqual(got.Value, want) {
			t.Errorf("around %s: got %+v, %v; want %+v", value, got.Value, got.Err, want)
		}
	}
}
