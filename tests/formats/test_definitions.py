import json

import pytest

KEY = {
    "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
    "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
}
YAML_KEY = """
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions: [{AttributeName: id, AttributeType: N}]
"""


def resource(name, table_name=None):
    text = f"  {name}:\n    Type: AWS::DynamoDB::Table\n    Properties:{YAML_KEY}"
    return text + (f"      TableName: {table_name}\n" if table_name else "")


def described(work, table):
    return work.db.describe_table(TableName=table)["Table"]


def test_a_description_comes_back_as_the_same_table(work):
    work.db.sql(
        "CREATE TABLE shop (pk STRING, sk NUMBER, a BINARY, PRIMARY KEY (pk, sk), "
        "LOCAL INDEX by_a (pk, a) PROJECT KEYS, GLOBAL INDEX inverse (sk, pk) PROJECT (x))"
    )
    statement = next(work.db.sql("SHOW CREATE TABLE shop"))
    work.write("table.json", json.dumps({"Table": described(work, "shop")}, default=str))
    work.reset()
    assert work.run("table.json") == "Created the table shop."
    assert next(work.db.sql("SHOW CREATE TABLE shop")) == statement
    assert work.run("table.json") == "The table shop already exists."


def test_items_go_to_the_table_that_comes_with_them(work):
    capacity = {"ReadCapacityUnits": 2, "WriteCapacityUnits": "3"}
    work.write("table.json", {"TableName": "shop", **KEY, "ProvisionedThroughput": capacity})
    work.run(work.write("seed.csv", "id\n1\n"), "table.json")
    assert work.rows("shop") == [{"id": "1"}]
    assert described(work, "shop")["ProvisionedThroughput"]["WriteCapacityUnits"] == 3


def test_a_table_with_other_keys_is_not_taken_for_the_same(work):
    work.create("id:N")
    assert "other keys or local indexes" in work.refusal({"TableName": "data", **KEY}, key=None)


def test_a_workbench_model_with_facets(work):
    def key(name):
        return {"PartitionKey": {"AttributeName": name, "AttributeType": "S"}}

    one = {"id": {"S": "1"}, "sizes": {"M": {"M": {"N": "5"}}}}
    two = {"id": {"S": "2"}, "stats": {"M": {"M": {"speed": {"N": "5"}}}}}
    table = {
        "TableName": "my-shop",
        "KeyAttributes": key("id"),
        "GlobalSecondaryIndexes": [{"IndexName": "by_tag", "KeyAttributes": key("tag")}],
        "TableData": [one],
        "TableFacets": [{"TableData": [one, two]}, {"FacetName": "empty"}],
    }
    other = {"TableName": "other", "KeyAttributes": key("k"), "TableData": [{"k": {"S": "x"}}]}
    work.run(work.write("model.json", {"ModelName": "Shop", "DataModel": [table, other]}))
    assert work.rows("my-shop") == [
        {"id": "1", "sizes": {"M": 5}},
        {"id": "2", "stats": {"speed": 5}},
    ]
    assert work.key("my-shop", "by_tag") == "tag:S"
    assert work.rows("other") == [{"k": "x"}]


def test_a_template_with_tags_merges_and_other_resources(work):
    template = """
Parameters:
  Units: {Type: Number, Default: 4}
Metadata:
  common: &common
    ProvisionedThroughput: {ReadCapacityUnits: !Ref Units, WriteCapacityUnits: "1"}
Resources:
  Handler: {Type: AWS::Serverless::Function, Properties: {Role: !GetAtt Role.Arn}}
  Simple: {Type: AWS::Serverless::SimpleTable}
  Events:
    Type: AWS::DynamoDB::GlobalTable
    Properties:
      <<: *common
      KeySchema: [{AttributeName: on, KeyType: HASH}]
      AttributeDefinitions: [{AttributeName: on, AttributeType: N}]
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      TimeToLiveSpecification: {AttributeName: until, Enabled: true}
"""
    work.run(work.write("template", template))
    assert (work.key("Simple"), work.key("Events")) == ("id:S", "on:N")
    events = described(work, "Events")
    assert events["ProvisionedThroughput"]["ReadCapacityUnits"] == 4
    assert events["StreamSpecification"]["StreamViewType"] == "NEW_IMAGE"
    expiry = work.db.describe_time_to_live(TableName="Events")["TimeToLiveDescription"]
    assert expiry["AttributeName"] == "until"


def test_a_template_in_json(work):
    table = {"Type": "AWS::DynamoDB::Table", "Properties": {"TableName": "shop", **KEY}}
    work.run(work.write("stack.json", {"Resources": {"Shop": table}}))
    assert work.key("shop") == "id:S"


SETTINGS = """
service: shop
custom: {name: '${self:service}-${sls:stage}', loop: '${self:custom.loop}', dev: {t: small}}
Parameters: {Env: {Default: test}, Free: {Type: String}}
Resources:
"""


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("!Ref Env", "test"),
        ("!Sub 'a-${Env}'", "a-test"),
        ("!Sub ['a-${X}', {X: !Ref Env}]", "a-test"),
        ("!Join ['-', [a, !Ref Env]]", "a-test"),
        ("${self:custom.name}", "shop-dev"),
        ("a-${opt:stage, 'qa'}", "a-qa"),
        ("${self:custom.${sls:stage}.t}", "small"),
    ],
)
def test_a_name_takes_the_defaults_of_its_variables(work, written, name):
    work.run(work.write("t.yml", SETTINGS + resource("Shop", written)))
    assert work.db.table_names() == [name]


@pytest.mark.parametrize("written", ["!Ref Free", "!Sub '${AWS::StackName}-a'", "${env:HOME}"])
def test_a_name_without_a_default_comes_from_the_option(work, written):
    work.write("t.yml", SETTINGS + resource("Shop", written) + resource("Other", "fixed"))
    work.run("t.yml", "--table", "mine")
    assert work.db.table_names() == ["fixed", "mine"]


@pytest.mark.parametrize(
    ("written", "parameter", "name"),
    [
        ("!Ref Free", "Free", "prod"),
        ("!Sub '${AWS::StackName}-a'", "AWS::StackName", "prod-a"),
        ("!Join ['', [!Ref AWS::Region, -a]]", "AWS::Region", "prod-a"),
        ("${env:HOME}", "HOME", "prod"),
    ],
)
def test_an_unknown_name_is_the_logical_id_or_a_parameter(work, written, parameter, name):
    work.write("t.yml", SETTINGS + resource("Shop", written))
    assert f"logical ID; to set it, give --parameter {parameter}=VALUE" in work.run("t.yml")
    work.run("t.yml", "--parameter", f"{parameter}=prod")
    assert work.db.table_names() == ["Shop", name]


def test_a_parameter_overrides_a_default_and_must_exist(work):
    work.write(
        "t.yml", SETTINGS + resource("A", "!Sub a-${Env}") + resource("B", "${self:custom.name}")
    )
    assert "has the parameter 'env'" in work.refused("t.yml", "--parameter", "env=prod")
    work.db.import_files("t.yml", parameters={"Env": 12, "stage": "qa"})
    assert work.db.table_names() == ["a-12", "shop-qa"]


CONDITIONAL = """
Parameters: {Env: {Default: dev}, Free: {Type: String}}
Mappings: {Stages: {dev: {Name: small}, prod: {Name: large}}}
Conditions:
  Prod: !Equals [!Ref Env, prod]
  Dev: !Not [!Condition Prod]
  Open: !Equals [!Ref Free, "true"]
  Never: !And [{Condition: Prod}, !Condition Dev, !Condition Open]
  Always: !Or [!Condition Open, !Condition Prod, !Condition Dev]
Resources:
  Unwanted: {Type: AWS::Serverless::SimpleTable, Condition: Never}
  Shop:
    Type: AWS::DynamoDB::Table
    Condition: Always
    Properties:
      TableName: !FindInMap [Stages, !Ref Env, Name]
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions:
        - {AttributeName: id, AttributeType: S}
        - !If [Prod, {AttributeName: at, AttributeType: N}, !Ref AWS::NoValue]
      GlobalSecondaryIndexes:
        - !If
          - Prod
          - IndexName: by_at
            KeySchema: [{AttributeName: at, KeyType: HASH}]
            Projection: {ProjectionType: ALL}
            ProvisionedThroughput: !Ref Free
          - !Ref AWS::NoValue
      ProvisionedThroughput: !If [Open, {ReadCapacityUnits: 1}, !Ref AWS::NoValue]
      StreamSpecification: !If [Dev, {StreamViewType: NEW_IMAGE}, !Ref AWS::NoValue]
      TimeToLiveSpecification: {AttributeName: until, Enabled: !If [Prod, true, false]}
"""


def settings_of(work, table):
    description = described(work, table)
    expiry = work.db.describe_time_to_live(TableName=table)["TimeToLiveDescription"]
    has = ("StreamSpecification" in description, "GlobalSecondaryIndexes" in description)
    return (*has, expiry["TimeToLiveStatus"])


def test_conditions_choose_tables_indexes_streams_and_expiry(work):
    work.run(work.write("t.yml", CONDITIONAL))
    work.run("t.yml", "--parameter", "Env=prod")
    assert work.db.table_names() == ["large", "small"]
    assert settings_of(work, "small") == (True, False, "DISABLED")
    assert settings_of(work, "large") == (False, True, "ENABLED")


@pytest.mark.parametrize(
    ("known", "unknown"),
    [
        ("!If [Prod, true, false]", "!If [Open, true, false]"),
        ("!If [Prod, true, false]", "!Ref Free"),
        ("[Dev, {", "[Open, {"),
    ],
)
def test_a_setting_is_never_guessed(work, known, unknown):
    work.write("t.yml", CONDITIONAL.replace(known, unknown))
    assert "give --parameter Free=VALUE" in work.refused("t.yml")
    work.run("t.yml", "--parameter", "Free=False")
    assert settings_of(work, "small")[2] == "DISABLED"


@pytest.mark.parametrize(
    ("enabled", "status"),
    [
        ("yes", "ENABLED"),
        ("no", "DISABLED"),
        ("Off", "DISABLED"),
        ("!Ref AWS::NoValue", "DISABLED"),
    ],
)
def test_items_expire_only_on_a_clear_yes(work, enabled, status):
    work.run(work.write("t.yml", CONDITIONAL.replace("!If [Prod, true, false]", enabled)))
    assert settings_of(work, "small")[2] == status


@pytest.mark.parametrize("name", ["main.tf", "main"])
def test_terraform_is_named(work, name):
    content = '# Orders\nresource "aws_dynamodb_table" "t" {\n  hash_key = "id"\n}\n'
    assert "terraform apply" in work.refusal(content, name=name)


ITEMS = [{"id": {"S": "a"}}, {"id": {"S": "b"}}]
DESCRIPTION = {"Table": {"TableName": "shop", **KEY}}


@pytest.mark.parametrize(
    "values",
    [
        [DESCRIPTION, *ITEMS],
        [DESCRIPTION["Table"], {"id": "a"}, {"id": "b"}],
        [DESCRIPTION, ITEMS],
        [DESCRIPTION, {"Items": ITEMS[:1]}, {"Items": ITEMS[1:]}],
        [DESCRIPTION | {"Items": ITEMS}],
    ],
)
def test_items_may_follow_their_definition(work, values):
    work.run(work.write("backup", "\n".join(map(json.dumps, values))))
    assert work.state() == {"shop": ITEMS}


@pytest.mark.parametrize("folder", ["dump", "dump/shop"])
def test_a_dynamodump_folder(work, folder):
    work.write("dump/shop/schema.json", DESCRIPTION)
    for number, item in enumerate(ITEMS):
        work.write(f"dump/shop/data/000{number}.json", {"Count": 1, "Items": [item]})
    work.run(folder)
    assert work.state() == {"shop": ITEMS}


def test_a_workbench_map_may_hold_plain_values(work):
    item = {"id": {"S": "1"}, "m": {"M": {"n": 5, "l": ["a"], "t": {"N": "1"}}}, "l": {"L": [None]}}
    table = {"TableName": "data", "KeyAttributes": {"PartitionKey": KEY["AttributeDefinitions"][0]}}
    work.run(work.write("m", {"ModelName": "m", "DataModel": [table | {"TableData": [item]}]}))
    assert work.rows() == [{"id": "1", "m": {"n": 5, "l": ["a"], "t": 1}, "l": [None]}]


def test_the_option_picks_one_of_several_tables(work):
    work.write("t.yml", "Resources:\n" + resource("One") + resource("Two", "second"))
    assert "'One', 'second'" in work.refused("t.yml", "--table", "third")
    work.run("t.yml", "--table", "second")
    assert work.db.table_names() == ["second"]


def bomb(first, repeat):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {repeat(n)}\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bomb("x", lambda n: f"[*a{n}, *a{n}]"), "aliases expand"),
        (bomb("{k: x}", lambda n: f"{{<<: [*a{n}, *a{n}]}}"), "aliases expand"),
        (
            bomb("x", lambda n: f"${{self:a{n}}}" * 2)
            + "Resources:\n"
            + resource("T", "${self:a40}"),
            "variables expand",
        ),
        ("a: 1\nb: &b [*b]", "line 2: not valid YAML: the alias 'b' has no complete anchor"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases expand"),
        ("a: " + "{" * 60 + '"\'\\\\": 1' + "}" * 60, "defines no DynamoDB table"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
        ("a: " + "[" * 1000, "nested too deeply"),
        (SETTINGS + resource("Shop", "${self:custom.loop}"), "nested too deeply"),
        ("a: 1\nb: [\n", "line 3: not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "defines no DynamoDB table"),
        ("Resources:\n  T: {Type: AWS::DynamoDB::Table}", "Value null at 'keySchema'"),
        ("Resources:\n" + resource("T").replace(": id", ": '${x}'"), "variable"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_template_is_refused(work, content, message):
    assert message in work.refusal(content, name="t.yaml", key=None)


def test_definitions_in_a_row_are_items(work):
    rows = [{**KEY, "TableName": name} for name in ("one", "two")]
    assert work.load("\n".join(map(json.dumps, rows)), key="TableName") == rows


LOOP = """
Parameters: {Names: {Type: CommaDelimitedList}}
Resources:
  Plain: {Type: AWS::Serverless::SimpleTable}
  Fn::ForEach::Outer:
    - Name
    - !Ref Names
    - Fn::ForEach::Inner:
        - Stage
        - [dev, prod]
        - "&{Name}${Stage}":
            Type: AWS::Serverless::SimpleTable
            Properties:
              TableName: !Sub "${Name}-${Stage}"
              PrimaryKey: {Name: !Ref Name, Type: String}
"""


def test_a_loop_gives_a_table_for_each_value(work):
    assert "give --parameter Names=VALUE" in work.refused(work.write("t.yml", LOOP))
    assert "the same name" in work.refused("t.yml", "--parameter", "Names=a-b,ab")
    work.run("t.yml", "--parameter", "Names=a-b,c")
    assert work.db.table_names() == ["Plain", "a-b-dev", "a-b-prod", "c-dev", "c-prod"]
    assert work.key("a-b-dev") == "a-b:S"


@pytest.mark.parametrize(
    "resources",
    [
        "\n  - ${file(db/all.yml)}\n  - Resources: {Queue: {Type: AWS::SQS::Queue}}",
        "${file(./db/all.yml)}",
        "{Resources: '${file(db/all.yml):Resources}'}",
        "{Resources: {Shop: '${file(db/all.yml):Resources.Shop}'}}",
        "${file(db/${self:custom.which}.yml)}",
    ],
)
def test_serverless_may_keep_its_tables_in_other_files(work, resources):
    work.write("app/db/all.yml", "Resources:\n" + resource("Shop", "${self:custom.name}"))
    work.write("app/custom.json", {"name": "shop-${opt:suffix}", "which": "all"})
    work.write("app/s.yml", f"custom: ${{file(custom.json)}}\nresources: {resources}")
    assert work.run("app/s.yml", "--parameter", "suffix=a") == "Created the table shop-a."


@pytest.mark.parametrize("name", ["../outside.yml", "link.yml", "tables.js", "absent.yml"])
def test_a_file_that_is_not_read_is_named(work, name):
    for path in ("outside.yml", "app/tables.js"):
        work.write(path, "Resources:\n" + resource("Hidden"))
    (work.folder / "app/link.yml").symlink_to("../outside.yml")
    plain = "{Resources: {Plain: {Type: AWS::Serverless::SimpleTable}}}"
    work.write("app/s.yml", f"resources: ['${{file({name})}}', {plain}]")
    assert f"left out '${{file({name})}}'" in work.run("app/s.yml")
    assert work.db.table_names() == ["Plain"]


SERVERLESS = """
provider: {name: aws, region: "${opt:region, 'eu-west-1'}"}
params: {default: {a: usual, b: usual}, dev: {a: own}}
stages: {dev: {params: {c: staged}}}
custom: {none: null, blank: , word: "null"}
resources:
 Resources:
"""


@pytest.mark.parametrize(
    ("written", "parameters", "name"),
    [
        ("${param:a, 'x'}-${param:b}-${param:c}-${param:d, 'x'}", {}, "own-usual-staged-x"),
        ("${param:a}-${param:b}", {"stage": "prod", "b": "given"}, "usual-given"),
        ("${aws:region}", {}, "eu-west-1"),
        ("!Ref AWS::Region", {"region": "eu-north-1"}, "eu-north-1"),
        ("null", {}, "Shop"),
        ("~", {}, "Shop"),
        ("${opt:name, null}", {}, "Shop"),
        ("${self:custom.none, self:custom.blank, 'other'}", {}, "other"),
        ("${self:custom.word}", {}, "null"),
    ],
)
def test_serverless_variables(work, written, parameters, name):
    work.write("s.yml", SERVERLESS + resource("Shop", written))
    assert list(work.db.import_files("s.yml", parameters=parameters)) == [name]


def test_what_is_left_out_is_named(work):
    more = "      KinesisStreamSpecification: {}\n      DeletionProtectionEnabled: !Ref Free\n"
    nested = "  Child: {Type: AWS::CloudFormation::Stack}\n"
    summary = work.run(work.write("t.yml", SETTINGS + resource("Shop") + more + nested))
    for name in ("KinesisStreamSpecification", "DeletionProtectionEnabled", "Child"):
        assert f"'{name}'" in summary


def test_a_global_table_has_the_capacity_and_settings_of_its_replica(work):
    template = """
Resources:
  Shop:
    Type: AWS::DynamoDB::GlobalTable
    Properties:
      KeySchema: &key [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      WriteProvisionedThroughputSettings: &writes
        WriteCapacityAutoScalingSettings: {MinCapacity: 3, MaxCapacity: 9}
      GlobalSecondaryIndexes:
        - IndexName: again
          KeySchema: *key
          Projection: {ProjectionType: ALL}
          WriteProvisionedThroughputSettings: *writes
      Replicas:
        - Region: us-east-1
        - Region: eu-west-1
          DeletionProtectionEnabled: true
          ReadProvisionedThroughputSettings: {ReadCapacityUnits: 5}
          GlobalSecondaryIndexes:
            - {IndexName: again, ReadProvisionedThroughputSettings: {ReadCapacityUnits: 7}}
"""
    work.run(work.write("t.yml", template), "--parameter", "AWS::Region=eu-west-1")
    table = described(work, "Shop")
    units = [each["ProvisionedThroughput"] for each in (table, *table["GlobalSecondaryIndexes"])]
    assert [(u["ReadCapacityUnits"], u["WriteCapacityUnits"]) for u in units] == [(5, 3), (7, 3)]
    assert table["DeletionProtectionEnabled"]
