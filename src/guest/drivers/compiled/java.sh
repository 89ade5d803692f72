# shellcheck shell=sh disable=SC2154 # driver.sh sets the variables

classes=$build/classes
class_path=${CLASSPATH:-$start}
# The java on PATH could be older than this javac, and refuse its classes.
jdk_bin=$(dirname "$(readlink -f "$compiler")")
[ -x "$jdk_bin/java" ] || jdk_bin=${compiler%/*}

# Compiles the cell as $1.java. The compiler's run is too short to gain from the optimizing JIT.
compile_as() {
    [ -e "$build/$1.java" ] || ln "$build/main.java" "$build/$1.java"
    "$compiler" -J-XX:TieredStopAtLevel=1 -J-XX:-UsePerfData -J-Duser.language=en -g -proc:none \
        -encoding UTF-8 -cp "$class_path" -d "$classes" "$build/$1.java" >"$build/log" 2>&1
}

# Prints the class to run: the one named $1 if it has a main method, or else any that has.
find_main_class() {
    cd "$classes" || return
    candidates=$(grep -rlF "$1.java" . | xargs -r grep -lF main)
    # Starting javap takes long, so ask it only if the file's own class is not the sole candidate.
    if [ "$candidates" = "./$1.class" ]; then
        echo "$1"
    elif [ -n "$candidates" ]; then
        echo "$candidates" | xargs "$jdk_bin/javap" -p | awk -v wanted="(^|[.])$1\$" '
            /[{]$/ { for (i = NF; i > 1; i--) if ($(i - 1) ~ /^(class|interface)$/) name = $i }
            / void main[(]/ { sub(/<.*/, "", name); if (!found || name ~ wanted) found = name }
            END { print found }'
    fi
}

# A public class must be in a file of its name. If the guess at that name is wrong, javac says so.
compile() {
    mkdir "$classes" && cd "$start" || return
    name=$(sed -En 's/^public ([a-z]+ )*(class|interface|enum|record) +([[:alnum:]_]+).*/\3/p' \
        "$build/main.java" | head -n 1)
    name=${name:-Main}
    compile_as "$name"
    built=$?
    wanted=$(sed -n 's/.*should be declared in a file named \(.*\)\.java$/\1/p' "$build/log" |
        head -n 1)
    if [ -n "$wanted" ]; then
        name=$wanted
        compile_as "$name"
        built=$?
    fi
    sed "s|$build/||" "$build/log"
    [ "$built" = 0 ] || return
    find_main_class "$name" >"$build/main-class"
    grep -q . "$build/main-class" ||
        ! echo "$name.java: error: no class has a method public static void main(String[] args)"
}

first_error() {
    grep -m 1 'error: '
}

launch() {
    exec "$jdk_bin/java" -ea -cp "$classes:$class_path" "$(cat "$build/main-class")"
}
