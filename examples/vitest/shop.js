// The application. It knows nothing of the tests.
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocument } from "@aws-sdk/lib-dynamodb";

const db = DynamoDBDocument.from(new DynamoDBClient());

export async function inStock(id) {
  const { Item } = await db.get({ TableName: "stock", Key: { id }, ConsistentRead: true });
  return Item.count;
}

export async function sell(id, number) {
  await db.update({
    TableName: "stock",
    Key: { id },
    UpdateExpression: "SET #count = #count - :number",
    ConditionExpression: "#count >= :number",
    ExpressionAttributeNames: { "#count": "count" },
    ExpressionAttributeValues: { ":number": number },
  });
}
